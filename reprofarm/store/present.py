"""Says what has changed in the workspace since a run, and so whether an answer that rests on it is outdated."""

import math
from datetime import datetime
from functools import cache
from pathlib import Path

from reprofarm.errors import BadInput
from reprofarm.files import digest
from reprofarm.hardware.host import THIS_HOST
from reprofarm.runners.asset_stamps import shares_our_files
from reprofarm.scenario.folder import own_entries, own_files_digest, with_unix_line_endings
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.scenario.workspace import Workspace
from reprofarm.store.inputs import RunInputs, change_digest, lock_digest, recipe_digest, setup_digest
from reprofarm.store.results import MAX_COPIED_BYTES

FILES = "the scenario's files"


class CurrentWorkspace:
    """The workspace as it is now. Each thing is looked at once, and no other machine is asked."""

    def __init__(self, workspace: Workspace, pool: Pool) -> None:
        self._runners = {config.name: config for config in pool.runners}
        self._files = cache(_files_digest)
        self._copied = cache(copied_files_digest)
        self._last_edit_of_uncopied = cache(_last_edit_of_uncopied)
        self._recipe = cache(lambda image: recipe_digest(image, workspace.images, pool))
        self._stamp = cache(lambda path: THIS_HOST.stamps([path])[0])
        self._locks: dict[tuple[str, str], str | None] = {}

    def changes_of_run(self, scenario: Scenario, setup_name: str, inputs: RunInputs) -> list[str]:
        """Returns a phrase for each input that has changed, apart from the setup and the change themselves."""
        changes = []
        if inputs.files != self._files(scenario.folder):
            changes.append(FILES)
        lock = self._lock(scenario, setup_name)
        if inputs.lock and lock and inputs.lock != lock:
            changes.append("the lock")
        if inputs.recipe != self._recipe(inputs.image):
            changes.append(f"the image {inputs.image}")
        for name, stamp in inputs.assets.items():
            if stamp and self._asset(inputs.runner, name) not in (None, stamp):
                changes.append(f"the asset {name}")
        return changes

    def changes_of_answer(self, scenario: Scenario, setup_name: str, inputs: RunInputs | None) -> list[str]:
        """As `changes_of_run`, and the setup too. Nothing is known of an answer that did not record its inputs."""
        if inputs is None:
            return []
        setup = _setup_named(scenario, setup_name)
        changes = self.changes_of_run(scenario, setup_name, inputs)
        if setup is None or setup_digest(setup) != inputs.setup:
            changes.insert(0, "the setup")
        return changes

    def has_copied_files(self, scenario: Scenario, copied: str | None, started: datetime) -> bool:
        """Says whether a run that did not record its inputs had today's files.

        `copied` is the digest of its copy of the small files. Of the others, only their times can tell.
        """
        if copied is None or copied != self._copied(scenario.folder):
            return False
        return self._last_edit_of_uncopied(scenario.folder) <= started.timestamp()

    def _lock(self, scenario: Scenario, setup_name: str) -> str | None:
        key = (scenario.name, setup_name)
        if key not in self._locks:
            setup = _setup_named(scenario, setup_name)
            self._locks[key] = lock_digest(scenario, setup) if setup else None
        return self._locks[key]

    def _asset(self, runner: str | None, name: str) -> str | None:
        """Returns None if it cannot be looked at from here."""
        config = self._runners.get(runner or "")
        if config is None or name not in config.assets or not shares_our_files(config):
            return None
        return self._stamp(config.assets[name])


def has_another_change(inputs: RunInputs | None, change: Change | None) -> bool:
    """Says whether the run had another fix or stack than `change`."""
    return inputs is not None and inputs.change != change_digest(change)


def copied_files_digest(folder: Path) -> str | None:
    """Returns a digest of those files that a result keeps a copy of, or None if they cannot be read."""
    if not folder.is_dir():
        return None
    try:
        copied = [entry for entry in own_entries(folder) if _is_copied(folder / entry)]
        return digest(
            [(bytes(entry), with_unix_line_endings(entry, (folder / entry).read_bytes())) for entry in copied]
        )
    except (OSError, BadInput):
        return None


def _is_copied(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.stat().st_size <= MAX_COPIED_BYTES


def _last_edit_of_uncopied(folder: Path) -> float:
    try:
        paths = [folder / entry for entry in own_entries(folder)]
        uncopied = [path for path in paths if path.is_symlink() or (path.is_file() and not _is_copied(path))]
        return max((path.lstat().st_mtime for path in uncopied), default=0)
    except (OSError, BadInput):
        return math.inf


def _files_digest(folder: Path) -> str | None:
    try:
        return own_files_digest(folder)
    except BadInput:  # no run could get these files
        return None


def _setup_named(scenario: Scenario, name: str) -> Setup | None:
    return next((setup for setup in scenario.setups if setup.name == name), None)
