"""Says what has changed in the workspace since a run, and so whether an answer that rests on the run is outdated."""

import math
from datetime import datetime
from functools import cache
from pathlib import Path

from reprofarm.errors import BadInput
from reprofarm.hardware.host import THIS_HOST
from reprofarm.runners.asset_stamps import shares_our_files
from reprofarm.scenario.folder import own_entries, own_files_digest
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Scenario, Setup
from reprofarm.scenario.workspace import Workspace
from reprofarm.store.inputs import RunInputs, lock_digest, recipe_digest, setup_digest
from reprofarm.store.results import copied_files_digest, is_copied
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

FILES = "the scenario's files"


class CurrentWorkspace:
    """Compares stored inputs with the workspace. It reads each file once, and contacts no other machine."""

    def __init__(self, workspace: Workspace, pool: Pool) -> None:
        self._runner_configs = {config.name: config for config in pool.runners}
        self._files_digest = cache(_files_digest)
        self._copied_files_digest = cache(copied_files_digest)
        self._last_edit_of_uncopied = cache(_last_edit_of_uncopied)
        self._recipe_digest = cache(lambda image: recipe_digest(image, workspace.images, pool))
        self._stamp = cache(lambda path: THIS_HOST.stamps([path])[0])
        self._lock_digests: dict[tuple[str, str], str | None] = {}

    def changes_of_run(self, scenario: Scenario, setup_name: str, inputs: RunInputs) -> list[str]:
        """Returns a phrase for each input that has changed, apart from the setup and the change themselves."""
        changes = []
        if inputs.files != self._files_digest(scenario.folder):
            changes.append(FILES)
        lock = self._lock_digest(scenario, setup_name)
        if inputs.lock and lock and inputs.lock != lock:
            changes.append("the lock")
        if inputs.recipe != self._recipe_digest(inputs.image):
            changes.append(f"the image {inputs.image}")
        for name, stamp in inputs.assets.items():
            if stamp and self._asset_stamp(inputs.runner, name) not in (None, stamp):
                changes.append(f"the asset {name}")
        return changes

    def changes_of_answer(self, scenario: Scenario, setup_name: str, inputs: RunInputs | None) -> list[str]:
        """Returns the phrases of `changes_of_run`, and one for the setup if that has changed.

        It returns none for an answer that did not record its inputs.
        """
        if inputs is None:
            return []
        changes = []
        setup = _setup_named(scenario, setup_name)
        if setup is None or setup_digest(setup) != inputs.setup:
            changes.append("the setup")
        return changes + self.changes_of_run(scenario, setup_name, inputs)

    def has_copied_files(self, scenario: Scenario, copied: str | None, started: datetime) -> bool:
        """Says whether a run that did not record its inputs had the scenario's current files.

        `copied` is the digest of the run's copy of the small files. The other files are judged by their times.
        """
        if copied is None or copied != self._copied_files_digest(scenario.folder):
            return False
        return self._last_edit_of_uncopied(scenario.folder) <= started.timestamp()

    def _lock_digest(self, scenario: Scenario, setup_name: str) -> str | None:
        key = (scenario.name, setup_name)
        if key not in self._lock_digests:
            setup = _setup_named(scenario, setup_name)
            self._lock_digests[key] = lock_digest(scenario, setup) if setup else None
        return self._lock_digests[key]

    def _asset_stamp(self, runner: str | None, name: str) -> str | None:
        """Returns the current stamp of a runner's asset, or None if this machine cannot inspect it."""
        config = self._runner_configs.get(runner or "")
        if config is None or name not in config.assets or not shares_our_files(config):
            return None
        return self._stamp(config.assets[name])


def _last_edit_of_uncopied(folder: Path) -> float:
    """Returns when a link or a large file of the scenario was last edited. Results keep no copy of those."""
    latest = 0.0
    try:
        for entry in own_entries(folder):
            path = folder / entry
            if path.is_symlink() or (path.is_file() and not is_copied(path)):
                latest = max(latest, path.lstat().st_mtime)
    except (OSError, BadInput):
        logger.debug("the files in %s cannot be read, and so count as edited", folder, exc_info=True)
        return math.inf
    return latest


def _files_digest(folder: Path) -> str | None:
    try:
        return own_files_digest(folder)
    except BadInput:  # no run could get these files
        logger.debug("the files in %s cannot be read, and so count as edited", folder, exc_info=True)
        return None


def _setup_named(scenario: Scenario, name: str) -> Setup | None:
    for setup in scenario.setups:
        if setup.name == name:
            return setup
    return None
