"""The workspace, and finding in it what the user names: a scenario, its setups, and the pool."""

import os
import re
from pathlib import Path
from typing import Self

from reprofarm.errors import BadInput
from reprofarm.scenario.folder import FILE_NAMES, holds_scenario
from reprofarm.scenario.loading import load_scenario
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.pool_loading import load_pool
from reprofarm.scenario.schema import Scenario, Setup
from reprofarm.value import Value


class Workspace(Value, frozen=True):
    """The folder that a farm works in. It holds scenarios/, and may hold images/, results/ and pool.yaml.

    `Workspace.find()` returns the one that the command line would use, and `Workspace(path)` names any other. Give it
    to `Farm` to run its scenarios. It holds only a path: each method reads the disk again, and raises BadInput for a
    file or a name that is wrong.

    Attributes:
        root: The folder that holds scenarios/.
    """

    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> Self:
        """Returns the workspace that $REPROFARM_WORKSPACE names, or else the nearest folder that holds scenarios/.

        The search goes up from `start`, which is the current folder by default.
        """
        named = os.environ.get("REPROFARM_WORKSPACE")
        if named:
            root = _absolute(os.path.expanduser(named))
            if not os.path.isdir(root / "scenarios"):
                reason = f"REPROFARM_WORKSPACE is {root}, which holds no scenarios/"
                raise BadInput(reason, hint="create it or unset that")
            return cls(root)
        here = _absolute(start or ".")
        for folder in (here, *here.parents):
            if os.path.isdir(folder / "scenarios"):
                return cls(folder)
        raise BadInput(f"no scenarios/ folder in {here} or above it", hint="create one, or set REPROFARM_WORKSPACE")

    @property
    def scenarios(self) -> Path:
        """Returns the folder that holds one folder for each scenario."""
        return self.root / "scenarios"

    @property
    def results(self) -> Path:
        """Returns the folder that runs and studies are stored in. It need not exist yet."""
        return self.root / "results"

    @property
    def images(self) -> Path:
        """Returns the folder of the workspace's own base images. It need not exist."""
        return self.root / "images"

    def names(self) -> list[str]:
        """Returns the scenarios' names, with `scenario-2` before `scenario-10`. It loads none, so it names bad ones."""
        try:
            with os.scandir(self.scenarios) as entries:
                names = [entry.name for entry in entries if entry.name[0] != "." and holds_scenario(entry.path)]
        except OSError as error:
            reason = f"the folder cannot be read: {error.strerror}"
            raise BadInput(reason, file=self.scenarios, hint="check its path and its permissions") from error
        return sorted(names, key=_natural_order)

    def scenario(self, name: str) -> Scenario:
        """Loads one scenario, by its name or by a path such as `scenarios/NAME/`."""
        return load_scenario(self.scenario_folder(name))

    def scenario_folder(self, name: str) -> Path:
        """Returns the folder of a scenario, by its name or its path. It is never outside scenarios/."""
        folder = self.scenarios / self._folder_name(name)
        if not os.path.isdir(folder):
            known = self.names()
            hint = f"{self.scenarios} holds none yet"
            if known:
                hint = suggestion(folder.name, known)
            raise BadInput(f"no scenario is named {quoted(name)}", hint=hint)
        if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(self.scenarios)):
            raise BadInput("is a link that leads out of scenarios/", file=folder, hint="copy the folder in instead")
        return folder

    def pool(self) -> Pool:
        """Loads the pool from `pool_file`. Without a file, the pool has one runner, on this machine."""
        path = self.pool_file()
        if path is None:
            return Pool()
        return load_pool(path)

    def pool_file(self) -> Path | None:
        """Returns the file that $REPROFARM_POOL names, or else the workspace's pool.yaml, or None if it has none."""
        named = os.environ.get("REPROFARM_POOL")
        if named:
            path = _absolute(os.path.expanduser(named))
            if not os.path.exists(path):
                raise BadInput(f"REPROFARM_POOL is {path}, which does not exist", hint="correct the path or unset that")
            return path
        present = [path for path in (self.root / "pool.yaml", self.root / "pool.yml") if os.path.lexists(path)]
        if not present:
            return None
        if len(present) > 1:
            raise BadInput("holds both pool.yaml and pool.yml", file=self.root, hint="keep one")
        return present[0]

    def _folder_name(self, name: str) -> str:
        """Returns the name of the folder in scenarios/ that a name or a path means."""
        folder = Path(name)
        if folder.name in FILE_NAMES:
            folder = folder.parent
        if not self._is_scenarios_folder(folder.parent) or folder.name in ("", ".."):
            hint = f"give the name of a folder in {self.scenarios}"
            raise BadInput(f"{quoted(name)} is not a scenario's name", hint=hint)
        return folder.name

    def _is_scenarios_folder(self, path: Path) -> bool:
        if path in (Path(), Path("scenarios")):
            return True
        return "\0" not in str(path) and os.path.realpath(path) == os.path.realpath(self.scenarios)


def setups_named(scenario: Scenario, name: str | None) -> tuple[Setup, ...]:
    """Returns the setup that `--setup` names, or all of them in the file's order if it names none."""
    if name is None:
        return scenario.setups
    for setup in scenario.setups:
        if setup.name == name:
            return (setup,)
    known = [setup.name for setup in scenario.setups]
    raise BadInput(f"{scenario.name} has no setup {quoted(name)}", hint=suggestion(name, known))


def setups_with_fix(scenario: Scenario, name: str | None, fix: str | None) -> tuple[Setup, ...]:
    """Returns those of `setups_named` that have the fix that `--fix` names, or all of them if it names none."""
    setups = setups_named(scenario, name)
    if fix is None:
        return setups
    with_fix = tuple(setup for setup in setups if fix in setup.fixes)
    if with_fix:
        return with_fix
    known: list[str] = []
    for setup in setups:
        known += setup.fixes
    hint = "add one under `fixes`"
    if known:
        hint = suggestion(fix, known)
    subject = scenario.name
    if name:
        subject += f" ({name})"
    raise BadInput(f"{subject} has no fix {quoted(fix)}", hint=hint)


def _absolute(path: Path | str) -> Path:
    try:
        return Path(os.path.abspath(path))
    except FileNotFoundError as error:
        raise BadInput("the current folder no longer exists", hint="change to the workspace") from error


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Returns a key that sorts names without regard to letter case, and the numbers in them by their value."""
    parts: list[str | int] = list(re.split(r"([0-9]+)", name.casefold()))
    parts[1::2] = [int(digits) for digits in parts[1::2]]
    return parts, name
