"""The files of a scenario's folder, as a run or a build gets them."""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from reprofarm.errors import BadInput
from reprofarm.files import digest
from reprofarm.scenario.layout import FILE_NAMES

MAX_FOLDER_BYTES = 256 * 2**20
MAX_FOLDER_FILES = 20_000
_NOT_CONTENT = ("__pycache__", ".git")
_LOCK_BEING_WRITTEN = re.compile(r"\..+\.lock\.[0-9a-f]{8}")
# The farm's header, or the first keys of a lock from which someone took the header.
_START_OF_FARMS_LOCK = re.compile(
    rb"^(?:\xef\xbb\xbf)?(?:# Written by reprofarm\.|format: \d+\s+(?:inputs|basis|assets):\s)", re.MULTILINE
)
_START_BYTES = 512


class ScenarioFiles(NamedTuple):
    """A scenario's folder as it was at one moment."""

    archive: bytes  # of every entry, as a tar
    digest: str  # what `own_files_digest` was at that moment


class _Entry(NamedTuple):
    """A file, a link or a folder that has been read."""

    path: Path  # from the folder
    mtime: int
    link: str | None = None  # where it leads
    content: bytes | None = None  # None for a link and for a folder
    is_program: bool = False


def folder_entries(folder: Path) -> list[Path]:
    """Every file, link and folder, relative and in order. A link stays a link, so it cannot lead to a host's file."""
    entries: list[Path] = []
    size = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_CONTENT]
        for path in (Path(parent, name) for name in (*folders, *files) if not _LOCK_BEING_WRITTEN.fullmatch(name)):
            if path.is_symlink() or path.is_file() or path.is_dir():
                entries.append(path.relative_to(folder))
                size += path.lstat().st_size
        if size > MAX_FOLDER_BYTES or len(entries) > MAX_FOLDER_FILES:
            limit = f"{MAX_FOLDER_BYTES // 2**20} MiB and {MAX_FOLDER_FILES} files"
            raise BadInput(f"is over the limit of {limit}; mount large files through `assets`", file=folder)
    return sorted(entries)


def own_entries(folder: Path) -> list[Path]:
    """Without scenario.yaml and the farm's locks, which only the farm reads."""
    return [entry for entry in folder_entries(folder) if not _is_the_farms(folder, entry)]


def _is_the_farms(folder: Path, entry: Path) -> bool:
    """Tells a lock by its content: requirements.lock is the user's, and the lock of a renamed setup is still ours."""
    if len(entry.parts) > 1:
        return False
    if entry.name in FILE_NAMES:
        return True
    path = folder / entry
    if entry.suffix != ".lock" or path.is_symlink() or not path.is_file():
        return False
    return _START_OF_FARMS_LOCK.search(_read(path, _START_BYTES)) is not None


def own_files_digest(folder: Path) -> str:
    """What scenario.yaml and the locks say is in the setup, so a title may change freely."""
    return folder_digest(folder, own_entries(folder))


def folder_digest(folder: Path, entries: Iterable[Path] | None = None) -> str:
    chosen = folder_entries(folder) if entries is None else entries
    return _digest_of(_read_entry(folder, entry) for entry in chosen)


def folder_archive(folder: Path, entries: Iterable[Path] | None = None, prefix: str = "") -> bytes:
    """A tar that any user of an image may read and change."""
    chosen = folder_entries(folder) if entries is None else entries
    return _archive_of(folder, (_read_entry(folder, entry) for entry in chosen), prefix)


def read_files(folder: Path) -> ScenarioFiles:
    """Reads each file once, so that the digest is that of the archive even while someone edits the folder."""
    entries = [_read_entry(folder, entry) for entry in folder_entries(folder)]
    own = [entry for entry in entries if not _is_the_farms(folder, entry.path)]
    return ScenarioFiles(_archive_of(folder, entries), _digest_of(own))


def _read_entry(folder: Path, entry: Path) -> _Entry:
    path = folder / entry
    try:
        status = path.lstat()
        mtime = int(status.st_mtime)
        if path.is_symlink():
            return _Entry(entry, mtime, link=os.readlink(path))
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", file=path) from None
    if path.is_dir():
        return _Entry(entry, mtime)
    return _Entry(entry, mtime, content=_read(path), is_program=bool(status.st_mode & 0o100))


def _digest_of(entries: Iterable[_Entry]) -> str:
    return digest([(os.fsencode(entry.path), _content(entry)) for entry in entries])


def _content(entry: _Entry) -> object:
    if entry.link is not None:
        return os.fsencode(entry.link)
    if entry.content is None:
        return False
    return hashlib.sha256(entry.content).hexdigest(), entry.is_program


def _archive_of(folder: Path, entries: Iterable[_Entry], prefix: str = "") -> bytes:
    buffer = io.BytesIO()
    root = _Entry(Path(), int(folder.lstat().st_mtime))
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for entry in chain([root], entries):
            member = tarfile.TarInfo(str(prefix / entry.path))
            member.mode = 0o777
            member.mtime = entry.mtime
            content = b""
            if entry.link is not None:
                member.type = tarfile.SYMTYPE
                member.linkname = entry.link
            elif entry.content is None:
                member.type = tarfile.DIRTYPE
            else:
                content = with_unix_line_endings(entry.path, entry.content)
                member.size = len(content)
                member.mode = 0o777 if entry.is_program else 0o666
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def with_unix_line_endings(path: Path, content: bytes) -> bytes:
    """A shell script saved on Windows would fail for its BOM and CRLF, which are not the bug."""
    if path.suffix != ".sh" or b"\0" in content:
        return content
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _read(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", file=path) from None
