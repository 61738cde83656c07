"""What a run was given, as digests that can be compared with the workspace later, without a runner or a build."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from reprofarm.environment.catalogue import find_base
from reprofarm.environment.locks.resolver import lock_path
from reprofarm.errors import BadInput
from reprofarm.files import digest
from reprofarm.scenario.folder import folder_digest
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.scenario.workspace import Workspace
from reprofarm.value import Value

Loaded = TypeVar("Loaded", Setup, Change)


class RunInputs(Value, frozen=True, kw_only=True, gc=False):
    setup: str  # the unchanged setup; see `setup_digest`
    change: str | None = None  # see `change_digest`
    files: str  # the scenario's own files, also those that are too large to be copied into a result
    lock: str | None = None  # the setup's lock file, if it had one
    image: str  # the name of its base image
    recipe: str | None = None  # what that name meant; see `recipe_digest`
    runner: str | None = None
    assets: dict[str, str | None] = {}  # the runner's; see `asset_stamps`


def read_run_inputs(
    workspace: Workspace,
    pool: Pool,
    scenario: Scenario,
    setup: Setup,
    change: Change | None,
    files: str,
    runner: str | None,
) -> RunInputs:
    """Returns all but the assets, which may change from one run to the next."""
    image = change.image if change and change.image else setup.image
    return RunInputs(
        setup=setup_digest(setup),
        change=change_digest(change),
        files=files,
        lock=lock_digest(scenario, setup),
        image=image,
        recipe=recipe_digest(image, workspace.images, pool),
        runner=runner,
    )


def setup_digest(setup: Setup) -> str:
    """The same for runs that were asked to do the same, so that only those are counted together."""
    return digest(_through_the_schema(replace(setup, fixes={})))


def change_digest(change: Change | None) -> str | None:
    return digest(_through_the_schema(change)) if change else None


def _through_the_schema(value: Loaded) -> Loaded:
    """In the schema, a timeout of 120 and one of 120.0 are one."""
    return msgspec.convert(msgspec.to_builtins(value), type(value))


def lock_digest(scenario: Scenario, setup: Setup) -> str | None:
    """Returns None if the setup has no lock. Git may check one out with other line ends."""
    try:
        return digest(lock_path(scenario, setup).read_bytes().replace(b"\r\n", b"\n"))
    except OSError:
        return None


def recipe_digest(image: str, workspace_images: Path, pool: Pool) -> str | None:
    """Returns a digest of a base image's reference and of its folder in the workspace, or None if that is faulty."""
    try:
        base = find_base(image, workspace_images, pool.images)
        folder = workspace_images / image
        return digest(base.reference, folder_digest(folder) if base.folder == folder else None)
    except BadInput:
        return None
