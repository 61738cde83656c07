"""Files that a scenario or a pool names: package lists, references and patches."""

import os
import re
from pathlib import Path

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.package_lists import parse_package_list
from reprofarm.scenario.schema import Reference
from reprofarm.text import read_text

MAX_BYTES = 8 * 2**20
MAX_TOTAL_BYTES = 16 * 2**20  # of all that one scenario names, a file counting each time
_MAX_PATH = 1024


def file_inside(folder: Path, name: str, *, must_exist: bool = True) -> Path:
    """A scenario is a stranger's: it may name only regular files of its own folder, wherever its links lead."""
    if len(name) > _MAX_PATH:
        raise BadInput("expected a file's name; save this text as a file in the scenario's folder, and name that")
    path = folder / name.replace("\\", "/")
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise BadInput(f"{quoted(name)} leads out of the scenario's folder; copy the file into it")
    if not os.path.isfile(path) and (must_exist or os.path.lexists(path) or not path.parent.is_dir()):
        raise BadInput(f"there is no file {quoted(name)} in the scenario's folder; add it or mend the name")
    return path


class NamedFiles:
    """Finds the files that one scenario names, and keeps their paths from its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.found: list[str] = []
        self._bytes = 0

    def locate(self, name: str, *, must_exist: bool = True) -> Path:
        path = file_inside(self.folder, name, must_exist=must_exist)
        self._bytes += min(path.stat().st_size, MAX_BYTES) if path.exists() else 0
        if self._bytes > MAX_TOTAL_BYTES:
            raise BadInput(
                f"the files named so far are over the limit of {MAX_TOTAL_BYTES >> 20} MiB in all; name fewer"
            )
        self.found.append(os.path.relpath(path, self.folder))
        return path


def read_snapshot(path: Path) -> dict[str, str]:
    packages = parse_package_list(read_text(path, MAX_BYTES, "package list"))
    if not packages:
        raise BadInput("no package found; save the output of 'pip list' or 'pip freeze' in it", file=path)
    return packages


def read_reference(files: NamedFiles, file: str, tolerance: float | None = None) -> Reference:
    path = files.locate(file, must_exist=False)
    recorded = read_text(path, MAX_BYTES, "reference") if path.exists() else None
    return Reference(os.path.relpath(path, files.folder), tolerance, recorded)


def read_patch(path: Path) -> str:
    diff = read_text(path, MAX_BYTES, "patch")
    if not re.search(r"^(@@ -[0-9]|diff --git )", diff, re.MULTILINE):
        raise BadInput("not a unified diff; make it with 'git diff' or 'diff -u'", file=path)
    return diff if diff.endswith("\n") else diff + "\n"
