"""Writes an export into a folder that may hold the user's own files, and never harms one of those."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from reprofarm.errors import BadInput
from reprofarm.files import write_atomically

MANIFEST = ".exported.json"  # the digest of each file as it was written, to know it again


class File(NamedTuple):
    content: bytes
    kind: str = "file"  # or "program", "folder", or "link", whose content is its target


def write_folder(out: Path, files: Mapping[str, File]) -> None:
    """Replaces and removes only what an earlier export wrote and nobody has changed. Else it writes nothing."""
    try:
        earlier = _untouched(out)
        _refuse_clashes(out, files, earlier)
        out.mkdir(parents=True, exist_ok=True)
        for name in earlier:
            (out / name).unlink()
        for name, file in files.items():
            _write(out / name, file)
        digests = {name: _digest(file.content) for name, file in files.items() if file.kind != "folder"}
        write_atomically(out / MANIFEST, msgspec.json.format(msgspec.json.encode(digests), indent=1) + b"\n")
    except OSError as error:
        raise BadInput(f"cannot be written: {error.strerror}; give another --out", file=out) from None


def _untouched(out: Path) -> set[str]:
    if not os.path.lexists(out / MANIFEST):
        return set()
    try:
        digests = msgspec.json.decode((out / MANIFEST).read_bytes(), type=dict[str, str])
    except ValueError:
        raise BadInput("is not an export's list of files; give another --out", file=out / MANIFEST) from None
    return {name for name, digest in digests.items() if _is_inside(out, name) and _digest_at(out / name) == digest}


def _is_inside(out: Path, name: str) -> bool:
    """Through real folders only, so that no link leads a write or a removal elsewhere."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        return False
    parents = [out / parent for parent in path.parents[:-1]]
    return not any(parent.is_symlink() or parent.is_file() for parent in parents)


def _refuse_clashes(out: Path, files: Mapping[str, File], earlier: set[str]) -> None:
    clashes = [name for name, file in files.items() if name not in earlier and _is_in_the_way(out, name, file)]
    if clashes:
        named = ", ".join(clashes[:5]) + (f" and {len(clashes) - 5} more" if clashes[5:] else "")
        problem = f"the export would overwrite what it did not write, or what was edited since: {named}"
        raise BadInput(f"{problem}; move that away, or give another --out", file=out)


def _is_in_the_way(out: Path, name: str, file: File) -> bool:
    path = out / name
    if not _is_inside(out, name):
        return True
    if not os.path.lexists(path):
        return False
    if file.kind == "folder":
        return path.is_symlink() or not path.is_dir()
    return _digest_at(path) != _digest(file.content)


def _write(path: Path, file: File) -> None:
    (path if file.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
    if file.kind == "link":
        path.unlink(missing_ok=True)
        path.symlink_to(os.fsdecode(file.content))
    elif file.kind != "folder":
        write_atomically(path, file.content)
        path.chmod(0o755 if file.kind == "program" else 0o644)


def _digest_at(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_symlink():
            return _digest(os.fsencode(os.readlink(path)))
        if path.is_file():
            return _digest(path.read_bytes())
    return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
