"""Makes a workspace with the shipped scenarios. What is already there stays as it is."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from reprofarm.environment.catalogue import shipped_images
from reprofarm.errors import BadInput
from reprofarm.scenario.folder import holds_scenario
from reprofarm.scenario.json_schema import pool_schema, scenario_schema
from reprofarm.value import Value

_GITIGNORE = b"/results/\n/pool.yaml\n"


class NewWorkspace(Value, frozen=True):
    """What `init` did. The names are paths from the workspace."""

    path: Path
    created: tuple[str, ...]
    kept: tuple[str, ...]  # they were there already


def make_workspace(root: Path) -> NewWorkspace:
    """Puts the shipped scenarios, the editors' schemas and a .gitignore into a folder, where they are missing."""
    shipped = shipped_images().parent / "scenarios"
    scenario_folders = sorted(folder for folder in shipped.iterdir() if holds_scenario(str(folder)))
    files = {
        ".gitignore": _GITIGNORE,
        "schemas/scenario.schema.json": schema_text(scenario_schema()),
        "schemas/pool.schema.json": schema_text(pool_schema()),
    }
    was_created = {}
    try:
        (root / "scenarios").mkdir(parents=True, exist_ok=True)
        for folder in scenario_folders:
            name = f"scenarios/{folder.name}"
            was_created[name] = _copy_if_missing(folder, root / name)
        for name, content in files.items():
            was_created[name] = _write_if_missing(root / name, content)
    except OSError as error:
        reason = str(error.strerror)
        if isinstance(error, FileExistsError):
            reason = "is a file, where a folder is needed"
        raise BadInput(reason, file=Path(error.filename or root), hint="give another folder") from error
    created = tuple(name for name in was_created if was_created[name])
    kept = tuple(name for name in was_created if not was_created[name])
    return NewWorkspace(root, created, kept)


def schema_text(schema: object) -> bytes:
    """Returns a JSON Schema as the content of its file."""
    return msgspec.json.format(msgspec.json.encode(schema), indent=1) + b"\n"


def _copy_if_missing(source: Path, target: Path) -> bool:
    """Copies a folder and returns whether it did. It copies all or nothing, since a partial copy would be kept."""
    if os.path.lexists(target):
        return False
    with tempfile.TemporaryDirectory(prefix=".init-", dir=target.parent) as drafts:
        draft = Path(drafts, target.name)
        draft.mkdir()
        for entry in sorted(source.rglob("*")):
            if "__pycache__" not in entry.parts:
                _copy_entry(entry, draft / entry.relative_to(source))
        draft.rename(target)
    return True


def _copy_entry(source: Path, target: Path) -> None:
    """Copies a file with only its executable bits. An installation's files may be read-only, and a copy must not be."""
    if source.is_dir():
        target.mkdir()
        return
    shutil.copyfile(source, target)
    executable_bits = source.stat().st_mode & 0o111
    target.chmod(target.stat().st_mode | executable_bits)


def _write_if_missing(path: Path, content: bytes) -> bool:
    """Writes a file and returns whether it did."""
    if os.path.lexists(path):
        return False
    path.parent.mkdir(exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
    return True
