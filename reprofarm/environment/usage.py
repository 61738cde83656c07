"""Records which images and virtual environments this user's processes are using, and when each was last used.

Each name has one file. A shared lock on the file means "in use", and its modification time is the last use.
"""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reprofarm.files import cache_folder
from reprofarm.value import Value


class Trimmed(Value, frozen=True):
    """What bringing one kind of stored thing within its budget removed, or would remove."""

    size: int = 0  # before, in bytes
    freed: int = 0
    count: int = 0
    removed: tuple[str, ...] = ()  # if the things have names
    is_busy: bool = False  # whether it was left alone because a build is using it


class _SharedLock:
    """A shared lock on a file, which ends when the last reference to this object goes."""

    def __init__(self, file: Path) -> None:
        descriptor = os.open(file, os.O_CREAT | os.O_RDWR, 0o666)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


# One descriptor for each name, however many builds hold it.
_SHARED_LOCKS: weakref.WeakValueDictionary[Path, _SharedLock] = weakref.WeakValueDictionary()


class ImageLocks:
    """Keeps `gc` and `discard` from removing images, until it is released or garbage-collected."""

    def __init__(self) -> None:
        self._locks: list[_SharedLock] = []

    def take(self, tag: str) -> None:
        """Holds the image with this tag. Call it before looking for the image, so that it cannot go in between."""
        file = _usage_file(tag)
        lock = _SHARED_LOCKS.get(file)
        if lock is None:
            lock = _SHARED_LOCKS.setdefault(file, _SharedLock(file))
        self._locks.append(lock)
        file.touch()

    def release(self) -> None:
        """Lets go of every image that was taken."""
        self._locks.clear()


@contextmanager
def lock_for_removal(tag: str) -> Iterator[bool]:
    """Yields whether nobody holds the tag. If nobody does, nobody can take it until the block ends."""
    file = _usage_file(tag)
    is_new = not file.exists()
    with file.open("a") as opened:
        if is_new:
            os.utime(file, (0, 0))  # asking is not a use
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        except BlockingIOError:
            is_free = False
        yield is_free


def is_unused(tag: str) -> bool:
    """Returns whether nobody holds the tag at this moment."""
    with lock_for_removal(tag) as is_free:
        return is_free


def note_use(name: str) -> None:
    """Records a use of something that needs no lock, such as a volume, which the engine keeps while it is mounted."""
    _usage_file(name).touch()


def last_used(tag: str) -> float:
    """Returns the time of the last recorded use, or 0 if there is none."""
    file = _usage_file(tag)
    if not file.exists():
        return 0
    return file.stat().st_mtime


def _usage_file(tag: str) -> Path:
    return cache_folder("used") / tag.rpartition("/")[2].replace(":", "-")
