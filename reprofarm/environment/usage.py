"""Which of the farm's images this user's processes are using, and when each was last used.

Both are one file for each tag: a shared lock on it is the use, and its time is the last.
"""

import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reprofarm.files import cache_folder


class _Hold:
    def __init__(self, file: Path) -> None:
        descriptor = os.open(file, os.O_CREAT | os.O_RDWR, 0o666)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


# One descriptor for each tag, however many builds hold it.
_HELD: weakref.WeakValueDictionary[Path, _Hold] = weakref.WeakValueDictionary()


class ImageLocks:
    """Keeps images from `gc` and from `discard`, until it is released or dropped."""

    def __init__(self) -> None:
        self._holds: list[_Hold] = []

    def take(self, tag: str) -> None:
        """Call it before looking for the image, which can then no longer go."""
        file = _file(tag)
        self._holds.append(_HELD.get(file) or _HELD.setdefault(file, _Hold(file)))
        file.touch()

    def release(self) -> None:
        self._holds.clear()


@contextmanager
def claimed(tag: str) -> Iterator[bool]:
    """Whether nobody holds the tag. If so, nobody can until the block ends."""
    file = _file(tag)
    is_new = not file.exists()
    with file.open("a") as opened:
        if is_new:
            os.utime(file, (0, 0))
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        except BlockingIOError:
            is_free = False
        yield is_free


def note_use(name: str) -> None:
    """For what needs no hold, such as a volume, which the engine does not remove while a container has it."""
    _file(name).touch()


def last_used(tag: str) -> float:
    return _file(tag).stat().st_mtime if _file(tag).exists() else 0


def _file(tag: str) -> Path:
    return cache_folder("used") / tag.rpartition("/")[2].replace(":", "-")
