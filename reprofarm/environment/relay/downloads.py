"""The download cache that all builds share. Only the farm writes to it, and each file is named by its SHA-256."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from reprofarm.files import cache_folder, digest, write_atomically
from reprofarm.verbose import get_logger

logger = get_logger(__name__)


def downloads_folder() -> Path:
    """Returns the folder of the download cache."""
    return cache_folder("downloads")


def cached_file(sha256: str | None) -> Path | None:
    """Returns the cached file with this hash, or None. It marks the file as used, so that `gc` keeps it longer."""
    if sha256 is None:
        return None
    path = downloads_folder() / sha256
    try:
        os.utime(path)
    except OSError:
        return None
    return path


class CachingDownload:
    """Yields a file's chunks as they arrive, and adds the file to the cache once it is whole."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.sha256: str | None = None  # known once the last chunk has come

    def __iter__(self) -> Iterator[bytes]:
        draft = downloads_folder() / f".draft-{os.urandom(8).hex()}"
        hasher = hashlib.sha256()
        # The last chunk is held back until the file is cached, as a reader that has it all may disconnect at once.
        held_back = b""
        try:
            with draft.open("wb") as file:
                for chunk in self._chunks:
                    file.write(chunk)
                    hasher.update(chunk)
                    if held_back:
                        yield held_back
                    held_back = chunk
            self.sha256 = hasher.hexdigest()
            draft.replace(downloads_folder() / self.sha256)
        finally:
            draft.unlink(missing_ok=True)
        yield held_back

    def finish(self) -> None:
        """Downloads the whole file into the cache, for a caller that does not need its chunks."""
        for _ in self:
            pass


def remembered_sha256(version: object) -> str | None:
    """Returns the hash that was saved for this version of a file, such as its address and ETag, or None."""
    try:
        return _hash_file(version).read_text()
    except OSError:
        return None


def remember_sha256(version: object, sha256: str) -> None:
    """Saves the hash of this version of a file, if the cache can be written."""
    try:
        write_atomically(_hash_file(version), sha256.encode())
    except OSError:
        logger.debug("the hash %s could not be saved", sha256, exc_info=True)


def sha256_of_local(path: Path) -> str:
    """Returns a local file's hash. The file is read only if it has changed since the last time."""
    status = path.stat()
    version = (str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    sha256 = remembered_sha256(version)
    if not sha256:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        remember_sha256(version, sha256)
    return sha256


def _hash_file(version: object) -> Path:
    return cache_folder("hashes") / digest(version)
