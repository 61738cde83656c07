"""What leases, card checks and assets need of the machine that has the cards.

This file and lease_file.py are also sent to SSH hosts, so they use only the standard library of Python 3.8, and
their arguments and answers are JSON.
"""

from __future__ import annotations

import errno
import glob
import hashlib
import os
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from reprofarm.hardware.lease_file import LeaseFile, open_lease_file

_LONGEST_FILE = 65536
_PROBE_SECONDS = 5
# Past these an asset is given up on, so that a huge or slow one holds up neither a run nor an SSH connection.
_MOST_STAMPED = 50_000
_STAMP_SECONDS = 5


class KernelLog:
    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = descriptor

    def new_records(self) -> str:
        records = []
        for _ in range(10_000):
            try:
                records.append(b"" if self._descriptor is None else os.read(self._descriptor, 8192))
            except BrokenPipeError:  # the ring overwrote some, and reading goes on from the oldest
                continue
            except OSError:
                break
            if not records[-1]:
                break
        return b"".join(records).decode(errors="replace")


class Host:
    def lease_file(self, root: str) -> AbstractContextManager[LeaseFile]:
        return open_lease_file(root)

    @contextmanager
    def kernel_log(self, root: str) -> Iterator[KernelLog]:
        """From now on. It stays empty where this user may not read it."""
        descriptor = None
        try:
            with suppress(OSError):
                descriptor = os.open(os.path.join(root, "dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
                os.lseek(descriptor, 0, os.SEEK_END)
            yield KernelLog(descriptor)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def read(self, paths: Sequence[str]) -> list[str | int]:
        """The text of each small file, or an errno."""
        return [_read(path) for path in paths]

    def probe(self, paths: Sequence[str]) -> list[str | int]:
        """As `read`, with ETIMEDOUT from the first file that hangs, as those of a wedged card can."""
        answers: list[str | int] = []
        reader = threading.Thread(target=lambda: answers.extend(map(_read, paths)), daemon=True)
        reader.start()
        reader.join(_PROBE_SECONDS)
        return [*answers, *[errno.ETIMEDOUT] * len(paths)][: len(paths)]

    def survey(self, root: str, patterns: Sequence[str]) -> dict[str, Any]:
        """What matches under `root`, by its path from there."""
        root = os.path.realpath(root)
        paths = (path for pattern in patterns for path in glob.glob(os.path.join(glob.escape(root), pattern)))
        entries = {os.path.relpath(path, root): _entry(path, root) for path in paths if os.path.exists(path)}
        return {"root": root, "cores": len(os.sched_getaffinity(0)), "entries": entries}

    def missing(self, paths: Sequence[str]) -> list[str]:
        """Not those in a folder that is closed to this user, since the engine may still mount them."""
        return [path for path in paths if _status_error(path) in (errno.ENOENT, errno.ENOTDIR)]

    def stamps(self, paths: Sequence[str]) -> list[str | None]:
        """For each file or folder, a digest that changes when anything in it does. None if it cannot be looked at.

        No file is opened, as a model is tens of gigabytes.
        """
        deadline = time.monotonic() + _STAMP_SECONDS
        return [_stamp(path, deadline) for path in paths]


def _stamp(root: str, deadline: float) -> str | None:
    stamp = hashlib.sha256()
    pending = [root]
    found = 0
    while pending:
        if found > _MOST_STAMPED or time.monotonic() > deadline:
            return None
        path = pending.pop()
        try:
            status = os.stat(path)
            if not stat.S_ISDIR(status.st_mode):
                # Unlike its time of modification, a copy cannot keep the time of a file's last change of status.
                facts = (path[len(root) :], status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                stamp.update(ascii(facts).encode())
            elif path != root and os.path.islink(path):
                stamp.update(ascii((path[len(root) :], os.readlink(path))).encode())
            else:
                names = sorted(os.listdir(path))
                found += len(names)
                pending += [os.path.join(path, name) for name in names]
        except OSError as error:
            if path == root:
                return None
            stamp.update(ascii((path[len(root) :], error.errno)).encode())
    return stamp.hexdigest()[:20]


def _read(path: str) -> str | int:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_LONGEST_FILE).decode(errors="replace")
    except OSError as error:
        return error.errno or errno.EIO


def _entry(path: str, root: str) -> dict[str, Any]:
    status = os.stat(path)
    is_the_kernels = os.path.relpath(path, root).startswith(("sys/", "proc/"))  # of a library, only its place matters
    text = (_read(path) if is_the_kernels else "") if stat.S_ISREG(status.st_mode) else None
    return {"mode": status.st_mode, "gid": status.st_gid, "real_path": os.path.realpath(path), "text": text}


def _status_error(path: str) -> int | None:
    try:
        os.stat(path)
    except OSError as error:
        return error.errno
    return None


THIS_HOST = Host()
