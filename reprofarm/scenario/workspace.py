"""The folder that holds scenarios/, and what is found from it."""

import os
import re
from pathlib import Path
from typing import Self

from reprofarm.errors import BadInput
from reprofarm.scenario.layout import FILE_NAMES, holds_scenario
from reprofarm.scenario.loading import load_scenario
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Scenario
from reprofarm.value import Value


class Workspace(Value, frozen=True):
    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> Self:
        """$REPROFARM_WORKSPACE, else the nearest folder with scenarios/ from `start` (the current folder) up."""
        if named := os.environ.get("REPROFARM_WORKSPACE"):
            root = _absolute(os.path.expanduser(named))
            if not os.path.isdir(root / "scenarios"):
                raise BadInput(f"REPROFARM_WORKSPACE is {root}, which holds no scenarios/; create it or unset that")
            return cls(root)
        here = _absolute(start or ".")
        for folder in (here, *here.parents):
            if os.path.isdir(folder / "scenarios"):
                return cls(folder)
        raise BadInput(f"no scenarios/ folder in {here} or above it; create one, or set REPROFARM_WORKSPACE")

    @property
    def scenarios(self) -> Path:
        return self.root / "scenarios"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def images(self) -> Path:
        return self.root / "images"

    def names(self) -> list[str]:
        """The folders that hold a scenario file, `scenario-2` before `scenario-10`. Loads none of them."""
        try:
            with os.scandir(self.scenarios) as entries:
                names = [entry.name for entry in entries if entry.name[0] != "." and holds_scenario(entry.path)]
        except OSError as error:
            raise BadInput(f"the folder cannot be read: {error.strerror}", file=self.scenarios) from None
        return sorted(names, key=_natural_order)

    def scenario(self, name: str) -> Scenario:
        """Load one scenario, by its name or by the path that tab completion gives."""
        return load_scenario(self.scenario_folder(name))

    def scenario_folder(self, name: str) -> Path:
        folder = self.scenarios / self._folder_name(name)
        if not os.path.isdir(folder):
            known = self.names()
            mend = suggestion(folder.name, known) if known else f"{self.scenarios} holds none yet"
            raise BadInput(f"no scenario is named {quoted(name)}; {mend}")
        if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(self.scenarios)):
            raise BadInput("is a link that leads out of scenarios/; copy the folder in instead", file=folder)
        return folder

    def pool(self) -> Pool:
        """$REPROFARM_POOL, else the workspace's pool.yaml, else this machine's Docker engine."""
        from reprofarm.scenario.pool_loading import load_pool

        path = self.pool_file()
        return Pool() if path is None else load_pool(path)

    def pool_file(self) -> Path | None:
        """Returns the pool file's path, or None if there is none."""
        if named := os.environ.get("REPROFARM_POOL"):
            path = _absolute(os.path.expanduser(named))
            if not os.path.exists(path):
                raise BadInput(f"REPROFARM_POOL is {path}, which does not exist; mend the path or unset that")
            return path
        present = [path for path in (self.root / "pool.yaml", self.root / "pool.yml") if os.path.lexists(path)]
        if len(present) > 1:
            raise BadInput("holds both pool.yaml and pool.yml; keep one", file=self.root)
        return present[0] if present else None

    def _folder_name(self, name: str) -> str:
        path = Path(name)
        folder = path.parent if path.name in FILE_NAMES else path
        is_ours = folder.parent in (Path(), Path("scenarios")) or (
            "\0" not in name and os.path.realpath(folder.parent) == os.path.realpath(self.scenarios)
        )
        if not is_ours or folder.name in ("", ".."):
            raise BadInput(f"{quoted(name)} is not a scenario's name; give the name of a folder in {self.scenarios}")
        return folder.name


def _absolute(path: Path | str) -> Path:
    try:
        return Path(os.path.abspath(path))
    except FileNotFoundError:
        raise BadInput("the current folder no longer exists; change to the workspace") from None


def _natural_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
