"""Three processes: the supervisor outside, an init inside, and the command.

The plan arrives on a pipe that the farm keeps open. When that closes, because the farm is done or dead, the
supervisor ends everything and removes the scratch folder.
"""

import json
import os
import select
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from . import CANNOT_CONFINE, kernel, namespaces

Plan = Mapping[str, Any]


def main() -> None:
    lifeline = os.fdopen(int(sys.argv[1]), "rb")
    plan = json.loads(lifeline.readline() or sys.exit(CANNOT_CONFINE))
    _exit_with(lambda: _supervise(plan, lifeline.fileno()))


def _supervise(plan: Plan, lifeline: int) -> int:
    kernel.control(kernel.SUBREAPER, 1)
    if plan["is_confined"]:
        namespaces.become_root_of_nothing()
    if plan["own_pids"]:
        kernel.unshare(kernel.NEW_PIDS)
    ended, while_alive = os.pipe()
    if (init := os.fork()) == 0:
        os.close(lifeline)
        os.close(ended)
        _exit_with(lambda: _be_init(plan, while_alive))
    os.close(while_alive)
    if ended not in select.select([lifeline, ended], [], [])[0]:
        os.kill(init, signal.SIGKILL)
    status = _wait_for(init)
    _end_orphans()
    if plan["removes_scratch"]:
        remove_folder(plan["scratch"])
    return status


def _be_init(plan: Plan, while_alive: int) -> int:
    """When the first process of a PID namespace ends, the kernel ends all the others."""
    kernel.control(kernel.PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if select.select([while_alive], [], [], 0)[0]:  # the supervisor died before that took effect
        return CANNOT_CONFINE
    kernel.control(kernel.SUBREAPER, 1)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if plan["is_confined"]:
        namespaces.enter(plan)
    kernel.control(kernel.DUMPABLE, 0)
    if (command := os.fork()) == 0:
        _exit_with(lambda: _execute(plan))
    return _wait_for(command)


def _execute(plan: Plan) -> NoReturn:
    namespaces.set_limits(plan)
    if plan["is_confined"]:
        kernel.keep_only(plan["capabilities"])
    os.chdir(plan["folder"])
    os.execve("/usr/bin/env", ["env", "--", *plan["command"]], plan["env"])  # which looks on the plan's PATH


def _wait_for(child: int) -> int:
    """Its status as a shell gives it. Reaps orphans meanwhile."""
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def _end_orphans() -> None:
    """Without a PID namespace, the command's descendants come to us one generation at a time."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            children = [int(pid) for pid in os.listdir("/proc") if pid.isdecimal() and _parent_of(pid) == os.getpid()]
            for child in children:
                os.kill(child, signal.SIGKILL)
            for child in children:
                os.waitpid(child, 0)


def _parent_of(pid: str) -> int | None:
    with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[1])
    return None


def remove_folder(folder: str) -> None:
    """Also what a command made read-only."""
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                os.chmod(path, 0o700, follow_symlinks=False)
    shutil.rmtree(folder, ignore_errors=True)


def _exit_with(work: Callable[[], int]) -> NoReturn:
    try:
        status = work()
    except OSError as error:
        print(f"{error.filename or 'confining the command'}: {error.strerror}", file=sys.stderr, flush=True)
        status = CANNOT_CONFINE
    os._exit(status)
