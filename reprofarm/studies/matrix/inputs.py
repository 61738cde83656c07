"""Two digests of what decides a cell's verdict: what is known without building, and what only a build tells."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from reprofarm import VERSION
from reprofarm.containers.client import engine_faults
from reprofarm.environment.catalogue import find_base
from reprofarm.environment.locks.resolver import lock_path
from reprofarm.errors import FarmFault
from reprofarm.files import digest
from reprofarm.runners.base import Runner
from reprofarm.runners.docker.runner import DockerRunner
from reprofarm.scenario.folder import folder_digest, own_files_digest
from reprofarm.store.inputs import RunInputs
from reprofarm.studies.farm import Farm
from reprofarm.studies.matrix.plan import Planned
from reprofarm.studies.trial import Trial


class Inputs:
    def __init__(self, farm: Farm, runners: Mapping[str, Runner]) -> None:
        self._farm, self._runners = farm, runners
        self._files, self._base = cache(own_files_digest), cache(self._describe_base)
        self._pulled: dict[str, list[str]] = {}

    def of(self, planned: Planned, trial: Trial | None = None) -> str:
        """The first build writes the lock, so ask after it. The driver is in the cell's key.

        With a trial, the files are those that it runs, and not those in the folder now.
        """
        setup, lock = planned.as_run, lock_path(planned.scenario, planned.setup)
        configs = [self._runners[place.runner].config for place in planned.target.places]
        base, reference = self._base(setup.image)
        return digest(
            VERSION,  # another release may judge the same run otherwise
            trial.files.digest if trial else self._files(planned.scenario.folder),
            replace(setup, fixes={}),
            planned.expected,
            lock.read_bytes() if lock.is_file() else None,
            base,
            reference and self._image_ids(reference),
            self._farm.pool.wheels,
            sorted({c.assets.get(a.removeprefix("pool:"), "") for c in configs for a in setup.assets.values()}),
        )

    def _describe_base(self, name: str) -> tuple[str, str | None]:
        base = find_base(name, self._farm.workspace.images, self._farm.pool.images)
        return digest(base.reference, base.folder and folder_digest(base.folder)), base.reference

    def _image_ids(self, reference: str) -> list[str]:
        """A tag such as `nightly` moves when someone pulls it."""
        if not self._pulled.get(reference):
            found = set()
            for runner in self._runners.values():
                if isinstance(runner, DockerRunner):
                    with suppress(FarmFault), engine_faults("looking for an image"):
                        found |= {image["Id"]} if (image := runner.engine.image(reference)) else set()
            self._pulled[reference] = sorted(found)
        return self._pulled[reference]


def digest_of_build(trial: Trial, inputs: RunInputs) -> str:
    """Returns a digest of the packages, models and assets that the trial got, and of its runner's settings."""
    environment = trial.environment
    settings = replace(trial.runner.config, slots=None, assets={})
    return digest(environment.lock.packages, environment.packages, trial.revisions, inputs.assets, settings)
