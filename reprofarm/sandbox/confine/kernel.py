"""The system calls that Python 3.11 lacks. The numbers are from sched.h, mount.h, prctl.h and capability.h."""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Collection

NEW_MOUNTS, NEW_HOSTNAME, NEW_IPC, NEW_USERS, NEW_PIDS, NEW_NETWORK = (1 << bit for bit in (17, 26, 27, 28, 29, 30))
READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 2, 4, 8, 32, 1 << 12, 1 << 14, 1 << 18
PARENT_DEATH_SIGNAL, DUMPABLE, SUBREAPER = 1, 4, 36
_DROP_FROM_BOUNDS, _NO_NEW_PRIVILEGES = 24, 38
_CAPABILITIES_V3 = 0x20080522
_DETACH = 2
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_JOIN_SESSION_KEYRING = 1
_GENERIC_CALLS = {"pivot_root": 41, "keyctl": 219}  # arm64, RISC-V and LoongArch
_CALLS = {"x86_64": {"pivot_root": 155, "keyctl": 250}, "ppc64le": {"pivot_root": 203, "keyctl": 271}}.get(
    os.uname().machine, _GENERIC_CALLS
)

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, doing: str) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), doing)


def unshare(flags: int) -> None:
    _check(_libc.unshare(flags), "making namespaces")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _check(_libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), options.encode() or None), f"mounting {target}")


def detach(target: str) -> None:
    _check(_libc.umount2(os.fsencode(target), _DETACH), f"unmounting {target}")


def pivot_root(new: str, old: str) -> None:
    _check(_libc.syscall(ctypes.c_long(_CALLS["pivot_root"]), os.fsencode(new), os.fsencode(old)), "changing the root")


def control(option: int, value: int) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))), "setting a process's attribute")


def raise_loopback() -> None:
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def leave_keyring() -> None:
    """No namespace hides the session's keys. Where the call is refused, so is reading them."""
    _libc.syscall(*map(ctypes.c_long, (_CALLS["keyctl"], _JOIN_SESSION_KEYRING, 0)))


def keep_only(capabilities: Collection[int]) -> None:
    """For this process and all that it starts, set-uid programs included."""
    control(_NO_NEW_PRIVILEGES, 1)
    for capability in range(64):
        if capability not in capabilities:
            _libc.prctl(_DROP_FROM_BOUNDS, *map(ctypes.c_ulong, (capability, 0, 0, 0)))  # fails past the last one
    kept = sum(1 << capability for capability in capabilities)
    header, sets = struct.pack("Ii", _CAPABILITIES_V3, 0), struct.pack("6I", kept, kept, 0, 0, 0, 0)
    _check(_libc.capset(ctypes.create_string_buffer(header), sets), "dropping capabilities")
