"""What a run was given, as digests that can be compared with the workspace later, without a runner or a build."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from reprofarm.environment.catalogue import find_base
from reprofarm.environment.locks.lock import lock_path
from reprofarm.errors import BadInput
from reprofarm.files import digest
from reprofarm.scenario.folder import folder_digest
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.scenario.workspace import Workspace
from reprofarm.value import Value
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_SetupOrChange = TypeVar("_SetupOrChange", Setup, Change)


class RunInputs(Value, frozen=True, kw_only=True, gc=False):
    """The digests of one run's inputs. A stored answer is outdated once one of them differs from the workspace's."""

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
    """Returns a run's inputs without the assets, which may change from one run to the next."""
    image = setup.image
    if change and change.image:
        image = change.image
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
    """Returns a digest of a setup without its fixes. Only runs with the same digest are counted together."""
    return digest(_normalized(replace(setup, fixes={})))


def change_digest(change: Change | None) -> str | None:
    """Returns a digest of a change, or None for no change."""
    if change is None:
        return None
    return digest(_normalized(change))


def has_another_change(inputs: RunInputs | None, change: Change | None) -> bool:
    """Says whether the run had another fix or stack than `change`."""
    return inputs is not None and inputs.change != change_digest(change)


def _normalized(value: _SetupOrChange) -> _SetupOrChange:
    """Converts each field to its declared type, so that a timeout of 120 and one of 120.0 have the same digest."""
    return msgspec.convert(msgspec.to_builtins(value), type(value))


def lock_digest(scenario: Scenario, setup: Setup) -> str | None:
    """Returns a digest of the setup's lock file, or None if it has none."""
    try:
        content = lock_path(scenario, setup).read_bytes()
    except OSError:
        return None
    return digest(content.replace(b"\r\n", b"\n"))  # git may check the file out with Windows line ends


def recipe_digest(image: str, workspace_images: Path, pool: Pool) -> str | None:
    """Returns a digest of a base image's reference and of its folder in the workspace, or None if that is faulty."""
    try:
        base = find_base(image, workspace_images, pool.images)
        folder = workspace_images / image
        if base.folder == folder:
            return digest(base.reference, folder_digest(folder))
        return digest(base.reference, None)
    except BadInput:
        logger.debug("the definition of the image %s cannot be read", image, exc_info=True)
        return None
