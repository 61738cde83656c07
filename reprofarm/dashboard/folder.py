"""The folder that a site is written to, which may also hold the user's own files.

Each file of ours ends in a seal: a digest of what it was made from, and one of its content. So no list of files can be
lost or go stale, and a file without a sound seal is never replaced or removed.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from reprofarm.errors import BadInput, FarmFault
from reprofarm.files import write_atomically

_SEAL = re.compile(rb"\n(?:<!--|/\*) reprofarm (\w+) (\w+) (?:-->|\*/)\n\Z")
_SEAL_BYTES = 100


class Page(NamedTuple):
    path: str  # within the site
    inputs: str  # a digest of all that decides its content
    render: Callable[[], str]


class Changes(NamedTuple):
    written: int
    removed: int


def update_folder(root: Path, pages: Sequence[Page], swept: Sequence[str]) -> Changes:
    """Refuses before it writes anything. In the subfolders `swept`, our pages that are no longer wanted go."""
    try:
        _require_folders([*reversed(root.parents), root, *(root / name for name in swept)])
        due = [page for page in pages if _is_due(root, page)]
        for page in due:
            _write(root / page.path, page)
        stale = list(_stale(root, swept, {page.path for page in pages}))
        for path in stale:
            path.unlink(missing_ok=True)
    except OSError as error:
        kind = BadInput if isinstance(error, PermissionError) else FarmFault
        raise kind(f"the site cannot be written to {root}: {error.strerror}") from None
    return Changes(len(due), len(stale))


def _require_folders(paths: Sequence[Path]) -> None:
    for path in paths:
        if os.path.lexists(path) and not path.is_dir():
            raise BadInput("is not a folder; move it, or give another --out", file=path)


def _is_due(root: Path, page: Page) -> bool:
    path = root / page.path
    if not os.path.lexists(path):
        return True
    if (inputs := _sealed_inputs(path)) is None:
        problem = "was not written by `report`, or was edited since, so nothing was written"
        raise BadInput(f"{problem}; move it, or give another --out", file=path)
    return inputs != page.inputs


def _sealed_inputs(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    content = path.read_bytes().replace(b"\r\n", b"\n")  # as git may check a published site out
    seal = _SEAL.search(content, max(0, len(content) - _SEAL_BYTES))
    return seal[1].decode() if seal and seal[2].decode() == _digest(content[: seal.start()]) else None


def _write(path: Path, page: Page) -> None:
    content = page.render().encode(errors="replace").replace(b"\r", b"")
    opening, closing = ("<!--", "-->") if path.suffix == ".html" else ("/*", "*/")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content + f"\n{opening} reprofarm {page.inputs} {_digest(content)} {closing}\n".encode())


def _stale(root: Path, swept: Sequence[str], wanted: set[str]) -> Iterator[Path]:
    for name in swept:
        for path in (root / name).glob("*.html"):
            if f"{name}/{path.name}" not in wanted and _sealed_inputs(path) and _is_in_place(path):
                yield path


def _is_in_place(path: Path) -> bool:
    """A page names its own file, so a copy that the user keeps beside it is told from it."""
    return f'data-page="{path.parent.name}/{path.name}"'.encode(errors="replace") in path.read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
