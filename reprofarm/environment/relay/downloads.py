"""The download cache that all builds share. Only the farm writes to it, and each file is named by its SHA-256."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from reprofarm.files import cache_folder, digest, write_atomically


def downloads_folder() -> Path:
    return cache_folder("downloads")


def cached_file(sha256: str | None) -> Path | None:
    """The file with this hash, marked as used just now."""
    if sha256 is None:
        return None
    path = downloads_folder() / sha256
    try:
        os.utime(path)
    except OSError:
        return None
    return path


class Download:
    """Passes a file's chunks on, and keeps the file once it is whole."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.sha256: str | None = None  # known once the last chunk has come

    def __iter__(self) -> Iterator[bytes]:
        draft = downloads_folder() / f".draft-{os.urandom(8).hex()}"
        hashed = hashlib.sha256()
        # One chunk is held back, as a reader that has the whole file may hang up at once.
        held = b""
        try:
            with draft.open("wb") as file:
                for chunk in self._chunks:
                    file.write(chunk)
                    hashed.update(chunk)
                    if held:
                        yield held
                    held = chunk
            self.sha256 = hashed.hexdigest()
            draft.replace(downloads_folder() / self.sha256)
        finally:
            draft.unlink(missing_ok=True)
        yield held


def remembered_sha256(version: object) -> str | None:
    """The hash that was noted for this version of a file, such as its address and ETag."""
    with suppress(OSError):
        return _note(version).read_text()
    return None


def remember_sha256(version: object, sha256: str) -> None:
    with suppress(OSError):
        write_atomically(_note(version), sha256.encode())


def sha256_of_local(path: Path) -> str:
    """Reads the file only if it has been written since the last time."""
    status = path.stat()
    version = (str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if known := remembered_sha256(version):
        return known
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    remember_sha256(version, sha256)
    return sha256


def _note(version: object) -> Path:
    return cache_folder("hashes") / digest(version)
