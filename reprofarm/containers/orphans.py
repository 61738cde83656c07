"""Removes the containers of farms that died, and never those of one that lives.

A container's name says which process made it. A label would do, but `commit` would hand it on to the image.
"""

import hashlib
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from reprofarm.containers.client import LABEL, DockerEngine

# For a farm on another machine, whose processes cannot be seen. It starts a container as soon as it has made it.
UNSTARTED_SECONDS = 3600
_NAME = re.compile(rf"/{LABEL}-[\w-]+-[0-9a-f]{{12}}(?:-(?P<place>[0-9a-f]{{8}})\.(?P<pid>\d+)\.(?P<began>\d+))?")


def container_name(role: str) -> str:
    pid = os.getpid()
    return f"{LABEL}-{role}-{os.urandom(6).hex()}-{_place()}.{pid}.{_start_of(pid) or 0}"


def remove_orphans(engine: DockerEngine) -> None:
    from docker.errors import APIError

    for container in engine.api.containers(all=True, filters={"label": LABEL}):
        if is_orphan(container):
            with suppress(APIError):  # another farm is at it
                engine.api.remove_container(container["Id"], force=True, v=True)
    # An engine that shuts down removes a build's container, but not its volume.
    for volume in engine.api.volumes({"label": f"{LABEL}=scratch", "dangling": True})["Volumes"] or ():
        with suppress(APIError):
            engine.api.remove_volume(volume["Name"])


def is_orphan(container: Mapping[str, Any]) -> bool:
    """Of an entry of the engine's list. A user's container of one of the farm's images has the label, too."""
    name = next(filter(None, map(_NAME.fullmatch, container["Names"] or ())), None)
    if name is None:
        return False
    if name["place"] == _place():
        return _has_ended(int(name["pid"]), int(name["began"]))
    is_idle = container["State"] in ("created", "exited", "dead")
    return is_idle and time.time() - container["Created"] > UNSTARTED_SECONDS


@cache
def _place() -> str:
    """The same for all processes that mean the same thing by a process id and a start time."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            spaces = [
                os.readlink(link) for link in ("/proc/self/ns/pid", "/proc/self/ns/time") if os.path.lexists(link)
            ]
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()
            return hashlib.sha256(f"{boot}{spaces}".encode()).hexdigest()[:8]
    return os.urandom(4).hex()


def _has_ended(pid: int, began: int) -> bool:
    """The id may be another process's by now. One that /proc hides from this user is taken to live."""
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return True
    except PermissionError:
        pass
    status = _status(pid)
    return bool(status) and (status[0] == b"Z" or int(status[19]) != began)


def _start_of(pid: int) -> int | None:
    return int(status[19]) if (status := _status(pid)) else None


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat, from the state on."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
