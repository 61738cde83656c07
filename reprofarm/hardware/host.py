"""The operations that leases, card checks and assets need on the machine that has the cards.

`THIS_HOST` performs them on the machine that runs this code. For an SSH host or a Slurm node, this file is sent there,
and a proxy in remote/client.py forwards each call. So it uses only the standard library of Python 3.6, and all
arguments and results can be written as JSON.
"""

import errno
import glob
import hashlib
import os
import stat
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from reprofarm.hardware.lease_file import LeaseFile, open_lease_file

_MAX_FILE_BYTES = 65536
_READ_TIMEOUT_SECONDS = 5
_MAX_KERNEL_RECORDS = 10_000  # in one reading
# Past these limits an asset gets no stamp, so that a huge or slow one does not hold up a run.
_MAX_STAMPED_FILES = 50_000
_STAMP_SECONDS = 5


class KernelLog(ABC):
    """The kernel's log, from the moment when it was opened."""

    @abstractmethod
    def new_records(self) -> str:
        """Returns the records since the last call, in the form of /dev/kmsg."""


class Host(ABC):
    """A machine that has cards: this one, or a remote one. `root` is "/" or a stand-in root on that machine."""

    @abstractmethod
    def lease_file(self, root: str) -> "AbstractContextManager[LeaseFile]":
        """Opens the machine's lease file. Closing it releases all that was held through it."""

    @abstractmethod
    def kernel_log(self, root: str) -> "AbstractContextManager[KernelLog]":
        """Opens the kernel's log. It stays empty where this user may not read it."""

    @abstractmethod
    def read(self, paths: "Sequence[str]") -> "list[str | int]":
        """Returns the text of each small file, or the errno if it cannot be read."""

    @abstractmethod
    def read_with_timeout(self, paths: "Sequence[str]") -> "list[str | int]":
        """Returns what `read` does, but ETIMEDOUT from the first file on that hangs, as those of a stuck card can."""

    @abstractmethod
    def snapshot(self, root: str, patterns: "Sequence[str]") -> "dict[str, Any]":
        """Describes the files under `root` that match glob patterns, for hardware/mirror.py.

        The result holds the resolved `root`, the number of `cores`, and the `entries` by their paths from the root.
        """

    @abstractmethod
    def missing(self, paths: "Sequence[str]") -> "list[str]":
        """Returns the paths that do not exist.

        A path in a folder that is closed to this user is not among them, since the engine may still mount it.
        """

    @abstractmethod
    def stamps(self, paths: "Sequence[str]") -> "list[str | None]":
        """Returns, for each file or folder, a digest that changes when anything in it does.

        It is None for one that cannot be listed. No file is opened, as a model is tens of gigabytes.
        """


class _OpenKernelLog(KernelLog):
    def __init__(self, descriptor: "int | None") -> None:
        self._descriptor = descriptor

    def new_records(self) -> str:
        if self._descriptor is None:
            return ""
        records = []
        for _ in range(_MAX_KERNEL_RECORDS):
            try:
                record = os.read(self._descriptor, 8192)
            except BrokenPipeError:  # the ring buffer overwrote some, and reading goes on from the oldest
                continue
            except OSError:  # there are no more
                break
            if not record:
                break
            records.append(record)
        return b"".join(records).decode(errors="replace")


class _ThisHost(Host):
    def lease_file(self, root: str) -> "AbstractContextManager[LeaseFile]":
        return open_lease_file(root)

    @contextmanager
    def kernel_log(self, root: str) -> "Iterator[KernelLog]":
        descriptor = None
        try:
            with suppress(OSError):  # most systems let only root read it
                descriptor = os.open(os.path.join(root, "dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK)
                os.lseek(descriptor, 0, os.SEEK_END)
            yield _OpenKernelLog(descriptor)
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def read(self, paths: "Sequence[str]") -> "list[str | int]":
        return [_read(path) for path in paths]

    def read_with_timeout(self, paths: "Sequence[str]") -> "list[str | int]":
        readings: list[str | int] = [errno.ETIMEDOUT] * len(paths)

        def read_in_order() -> None:
            for index, path in enumerate(paths):
                readings[index] = _read(path)

        reader = threading.Thread(target=read_in_order, daemon=True)
        reader.start()
        reader.join(_READ_TIMEOUT_SECONDS)
        return list(readings)  # a copy, as the thread may still be running

    def snapshot(self, root: str, patterns: "Sequence[str]") -> "dict[str, Any]":
        root = os.path.realpath(root)
        entries = {}
        for pattern in patterns:
            for path in glob.glob(os.path.join(glob.escape(root), pattern)):
                if os.path.exists(path):
                    entries[os.path.relpath(path, root)] = _describe_file(path, root)
        return {"root": root, "cores": len(os.sched_getaffinity(0)), "entries": entries}

    def missing(self, paths: "Sequence[str]") -> "list[str]":
        return [path for path in paths if _is_missing(path)]

    def stamps(self, paths: "Sequence[str]") -> "list[str | None]":
        deadline = time.monotonic() + _STAMP_SECONDS
        return [_stamp(path, deadline) for path in paths]


THIS_HOST: Host = _ThisHost()


def _stamp(root: str, deadline: float) -> "str | None":
    stamp = hashlib.sha256()
    pending = [root]
    found = 0
    while pending:
        if found > _MAX_STAMPED_FILES or time.monotonic() > deadline:
            return None
        path = pending.pop()
        relative_path = path[len(root) :]
        try:
            status = os.stat(path)
            if not stat.S_ISDIR(status.st_mode):
                # A copy can keep a file's mtime, but not its ctime.
                facts = (relative_path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                stamp.update(ascii(facts).encode())
            elif path != root and os.path.islink(path):
                stamp.update(ascii((relative_path, os.readlink(path))).encode())
            else:
                names = sorted(os.listdir(path))
                found += len(names)
                pending += [os.path.join(path, name) for name in names]
        except OSError as error:
            if path == root:
                return None
            stamp.update(ascii((relative_path, error.errno)).encode())
    return stamp.hexdigest()[:20]


def _read(path: str) -> "str | int":
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_MAX_FILE_BYTES).decode(errors="replace")
    except OSError as error:
        return error.errno or errno.EIO


def _describe_file(path: str, root: str) -> "dict[str, Any]":
    status = os.stat(path)
    text: str | int | None
    if not stat.S_ISREG(status.st_mode):
        text = None
    elif os.path.relpath(path, root).startswith(("sys/", "proc/")):
        text = _read(path)
    else:
        text = ""  # of a library, only the path matters
    return {"mode": status.st_mode, "gid": status.st_gid, "real_path": os.path.realpath(path), "text": text}


def _is_missing(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR)
    return False
