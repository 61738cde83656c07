"""Builds a root that holds only what the plan names."""

import errno
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from . import kernel
from .kernel import BIND, NO_DEVICES, NO_EXEC, NO_SUID, PRIVATE, READ_ONLY, RECURSIVE, REMOUNT

_PLAIN_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_INERT = NO_SUID | NO_DEVICES | NO_EXEC


class Root:
    """The root changes first, so a link that a build step left can lead nowhere but into the new one."""

    def __init__(self, any_folder: str) -> None:
        self._host = f"/.host-{os.urandom(8).hex()}"
        self._own = ["/"]  # made here, and writable until the end
        kernel.mount("", "/", flags=RECURSIVE | PRIVATE)
        kernel.mount("tmpfs", any_folder, "tmpfs", NO_SUID, "mode=755")
        os.mkdir(any_folder + self._host)
        kernel.pivot_root(any_folder, any_folder + self._host)
        os.chdir("/")

    def furnish(self, plan: Mapping[str, Any]) -> None:
        self._add_devices(plan["shm_bytes"])
        self._add_proc(plan["own_pids"])
        self._add_sys()
        for kind, target, source in plan["entries"]:
            self._add(kind, target, source)
        kernel.detach(self._host)
        os.rmdir(self._host)
        for folder in self._own:
            _make_read_only(folder)

    def _add(self, kind: str, target: str, source: str) -> None:
        if kind == "link" and not os.path.lexists(target):
            os.symlink(source, os.path.join(self._place(os.path.dirname(target)), os.path.basename(target)))
        elif kind == "text":
            self._write(target, source)
        elif kind == "hide" and os.path.isdir(target):
            self._empty(target)
        elif kind == "hide" and os.path.exists(target):
            self._write(target, "")
        elif kind in ("read", "write"):
            self._bind(self._host + source, target, is_writable=kind == "write")

    def _add_devices(self, shm_bytes: int) -> None:
        for name in _PLAIN_DEVICES:
            if os.path.exists(f"{self._host}/dev/{name}"):
                self._bind(f"{self._host}/dev/{name}", f"/dev/{name}")
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"/dev/{name}")
        kernel.mount("shm", self._place("/dev/shm"), "tmpfs", NO_SUID | NO_DEVICES, f"mode=1777,size={shm_bytes}")
        with suppress(OSError):
            kernel.mount("devpts", self._place("/dev/pts"), "devpts", NO_SUID | NO_EXEC, "newinstance,ptmxmode=0666")

    def _add_proc(self, own_pids: bool) -> None:
        if not own_pids:
            return self._bind(f"{self._host}/proc", "/proc")
        kernel.mount("proc", self._place("/proc"), "proc", _INERT)
        # The machine's settings are root's files, which root may write without any capability.
        for entry in os.scandir("/proc"):
            if not entry.name.isdecimal() and not entry.is_symlink():
                kernel.mount(entry.path, entry.path, flags=BIND)
                _make_read_only(entry.path)
        return None

    def _add_sys(self) -> None:
        """A new one lists the run's own network interfaces. The kernel refuses it where the host's is partly hidden."""
        try:
            kernel.mount("sysfs", self._place("/sys"), "sysfs", READ_ONLY | _INERT)
        except OSError:
            self._bind(f"{self._host}/sys", "/sys")
            self._add("hide", "/sys/fs/cgroup", "")  # or a neighbour's out-of-memory kill would count as the run's

    def _bind(self, source: str, target: str, *, is_writable: bool = False) -> None:
        is_folder = stat.S_ISDIR(os.stat(source).st_mode)
        target = self._place(target, is_folder)
        kernel.mount(source, target, flags=BIND | RECURSIVE)
        self._own = [folder for folder in self._own if not f"{folder}/".startswith(f"{target}/")]
        if not is_writable:
            _make_read_only(target)
            for below in self._mounts_below(target) if is_folder else ():
                _make_read_only_if_in_reach(below)

    def _mounts_below(self, folder: str) -> list[str]:
        with open(f"{self._host}/proc/self/mountinfo", "rb") as table:
            points = [re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row.split()[4]) for row in table]
        return [point for point in map(os.fsdecode, points) if point.startswith(f"{folder}/")]

    def _write(self, target: str, text: str) -> None:
        draft = f"/.text-{os.urandom(4).hex()}"
        with open(draft, "w") as file:
            file.write(text)
        self._bind(draft, target)
        os.unlink(draft)

    def _empty(self, folder: str) -> None:
        kernel.mount("tmpfs", folder, "tmpfs", NO_SUID, "mode=755")
        self._own.append(os.path.realpath(folder))

    def _place(self, target: str, is_folder: bool = True) -> str:
        """A point to mount on, made if need be."""
        target = os.path.realpath(target)
        if not os.path.exists(target):
            parent = self._place(os.path.dirname(target))
            if os.statvfs(parent).f_flag & os.ST_RDONLY:
                self._make_room_in(parent)
            if is_folder:
                os.mkdir(target)
            else:
                os.close(os.open(target, os.O_CREAT | os.O_WRONLY, 0o644))
        return target

    def _make_room_in(self, folder: str) -> None:
        """Puts a folder of ours, with the same entries, in the place of a read-only one."""
        aside = self._place(f"/.aside-{os.urandom(4).hex()}")
        kernel.mount(folder, aside, flags=BIND | RECURSIVE)
        self._empty(folder)
        for entry in os.scandir(aside):
            if entry.is_symlink():
                os.symlink(os.readlink(entry), f"{folder}/{entry.name}")
            else:
                kernel.mount(entry.path, self._place(f"{folder}/{entry.name}", entry.is_dir()), flags=BIND | RECURSIVE)
        kernel.detach(aside)
        os.rmdir(aside)


def _make_read_only(point: str) -> None:
    """A user namespace may not clear the flags that the host's mount has."""
    kept = os.statvfs(point).f_flag & _INERT
    kernel.mount("", point, flags=REMOUNT | BIND | READ_ONLY | NO_SUID | kept)


def _make_read_only_if_in_reach(point: str) -> None:
    try:
        _make_read_only(point)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EINVAL, errno.EACCES):  # covered by another mount, or shut to us
            raise
