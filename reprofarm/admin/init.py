"""Makes a workspace with the shipped scenarios. What is already there stays as it is."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from reprofarm.environment.catalogue import shipped_images
from reprofarm.errors import BadInput
from reprofarm.scenario.json_schema import pool_schema, scenario_schema
from reprofarm.scenario.layout import holds_scenario
from reprofarm.value import Value

_IGNORED = b"/results/\n/pool.yaml\n"


class NewWorkspace(Value, frozen=True):
    path: Path
    created: tuple[str, ...]
    kept: tuple[str, ...]  # they were there already


def make_workspace(root: Path) -> NewWorkspace:
    shipped = sorted(each for each in (shipped_images().parent / "scenarios").iterdir() if holds_scenario(str(each)))
    files = {
        ".gitignore": _IGNORED,
        "schemas/scenario.schema.json": schema_text(scenario_schema()),
        "schemas/pool.schema.json": schema_text(pool_schema()),
    }
    try:
        (root / "scenarios").mkdir(parents=True, exist_ok=True)
        made = {f"scenarios/{each.name}": _copy(each, root / "scenarios" / each.name) for each in shipped}
        made |= {name: _create(root / name, content) for name, content in files.items()}
    except OSError as error:
        problem = "is a file, where a folder is needed" if isinstance(error, FileExistsError) else error.strerror
        raise BadInput(f"{problem}; give another folder", file=Path(error.filename or root)) from None
    return NewWorkspace(
        root, tuple(name for name in made if made[name]), tuple(name for name in made if not made[name])
    )


def schema_text(schema: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(schema), indent=1) + b"\n"


def _copy(source: Path, target: Path) -> bool:
    """Whole or not at all, since a folder that exists is never touched again."""
    if os.path.lexists(target):
        return False
    with tempfile.TemporaryDirectory(prefix=".init-", dir=target.parent) as drafts:
        draft = Path(drafts, target.name)
        draft.mkdir()
        for entry in sorted(each for each in source.rglob("*") if "__pycache__" not in each.parts):
            _copy_entry(entry, draft / entry.relative_to(source))
        draft.rename(target)
    return True


def _copy_entry(source: Path, target: Path) -> None:
    """An installation's files may be read-only, and the user's copy must not be."""
    if source.is_dir():
        target.mkdir()
        return
    shutil.copyfile(source, target)
    target.chmod(target.stat().st_mode | source.stat().st_mode & 0o111)


def _create(path: Path, content: bytes) -> bool:
    if os.path.lexists(path):
        return False
    path.parent.mkdir(exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
    return True
