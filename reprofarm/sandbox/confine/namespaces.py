"""Takes a process out of the host's namespaces, and then takes its privileges."""

import os
import resource
import runpy
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from . import kernel
from .filesystem import Root


def become_root_of_nothing() -> None:
    """A user namespace in which we are root, as in an image. Real root can do without where there are none."""
    user, group = os.geteuid(), os.getegid()
    try:
        kernel.unshare(kernel.NEW_USERS)
    except OSError:
        if user:
            raise
        return
    with suppress(FileNotFoundError):
        _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"0 {user} 1")
    _write("/proc/self/gid_map", f"0 {group} 1")
    # The limit is this namespace's own. In a further one, the command would have capabilities again.
    with suppress(OSError):
        _write("/proc/sys/user/max_user_namespaces", "0")


def enter(plan: Mapping[str, Any]) -> None:
    ipc, network = kernel.NEW_IPC * plan["own_ipc"], kernel.NEW_NETWORK * (plan["network"] != "open")
    kernel.unshare(kernel.NEW_MOUNTS | kernel.NEW_HOSTNAME | ipc | network)
    socket.sethostname(plan["hostname"])
    if network:
        kernel.raise_loopback()
    if plan["listener"]:
        _hand_out_listener(*plan["listener"])
    if plan["network"] == "isolated":
        _add_interface(plan["interface_script"])
    Root(plan["scratch"]).furnish(plan)
    kernel.leave_keyring()


def _hand_out_listener(port: int, channel: int) -> None:
    """Lets the farm, which is outside this network, answer on a port of its loopback."""
    with socket.socket(fileno=channel) as farm, socket.create_server(("127.0.0.1", port), backlog=512) as listener:
        socket.send_fds(farm, [b"."], [listener.fileno()])


def _add_interface(script: str) -> None:
    try:
        runpy.run_path(script)["main"]()
    except OSError as error:
        doing = "making the isolated network, which needs the kernel's veth module (`network: none` does not)"
        raise OSError(error.errno, error.strerror, doing) from None


def set_limits(plan: Mapping[str, Any]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for limit in (resource.RLIMIT_MEMLOCK, resource.RLIMIT_NOFILE):
        most = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most, most))
    if plan["max_processes"]:
        with suppress(ValueError):  # the host's own is lower
            resource.setrlimit(resource.RLIMIT_NPROC, (plan["max_processes"],) * 2)


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)
