"""The scenario's processes: starting, finding, inspecting and ending them."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from typing import Iterable, Iterator, Mapping, NamedTuple

AGENT_NAME = "reprofarm"
_COMMAND_VARIABLE = "REPROFARM_COMMAND"
_LISTENING = "0A"
_SET_CHILD_SUBREAPER = 36
_STACK_SECONDS = 1.0
_MOST_STACKS = 32
_KILL_ROUNDS = 10
_OOM_SCORE = "/proc/self/oom_score_adj"


class Status(NamedTuple):
    name: str
    state: str
    parent: int
    session: int
    exit_status: int  # of a process that has ended but was not yet waited for

    @property
    def has_crashed(self) -> bool:
        return self.state == "Z" and self.exit_status not in (0, signal.SIGTERM, signal.SIGPIPE)


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


class Processes:
    def __init__(self, folder: str, env: Mapping[str, str]) -> None:
        self._folder = folder
        self._env = env
        self._sessions: set[int] = set()
        self._starting = threading.Lock()
        self.reaped: dict[int, Status] = {}  # the ended processes that had outlived their parents
        _adopt_orphans()

    def start(self, command: str, output: int, extra_env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        if re.search(r"\b(?:pkill|pgrep|ps)\b", command):
            # `pkill -f vllm` would find its own words on the shell's command line, and end the launch.
            # The `exit` gives the trace the last command's outcome, before `eval` replaces it with its own.
            extra_env = {**extra_env, _COMMAND_VARIABLE: f"{command}\nexit"}
            command = f'eval "${_COMMAND_VARIABLE}";'
        env = {name.encode(): os.fsencode(value) for name, value in {**self._env, **extra_env}.items()}
        with self._starting, _first_to_be_killed():
            process = subprocess.Popen(
                [shell(), "-c", command.encode()],
                cwd=self._folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            self._sessions.add(process.pid)
        return process

    def statuses(self) -> dict[int, Status]:
        """Returns what was started here, with its descendants, also those that have left its session."""
        every = _every_status()
        ours = {pid for pid, status in every.items() if status.session in self._sessions or _is_adopted(status)}
        return {pid: every[pid] for pid in sorted(with_descendants(ours, every))}

    def alive(self) -> list[int]:
        return [pid for pid, status in self.statuses().items() if status.state != "Z"]

    def reap(self) -> None:
        """Waits for the adopted processes that have ended, and keeps their statuses in `reaped`."""
        with self._starting, suppress(ChildProcessError):
            if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                return
            for pid, status in _every_status().items():
                is_orphan = _is_adopted(status) and pid not in self._sessions
                if is_orphan and status.state == "Z" and os.waitpid(pid, os.WNOHANG)[0]:
                    self.reaped[pid] = status

    def orphan_exit_codes(self) -> dict[int, int]:
        """Returns the exit code of each process that ended after its parent, as a shell would give it."""
        self.reap()
        waits = {pid: status.exit_status for pid, status in self.reaped.items()}
        return {
            pid: 128 + os.WTERMSIG(each) if os.WIFSIGNALED(each) else os.WEXITSTATUS(each)
            for pid, each in waits.items()
        }

    def dump_stacks(self) -> None:
        """Has each Python print its threads' stacks, as faulthandler does on SIGABRT, one at a time."""
        stuck = self.alive()
        for pid in stuck:
            _signal(pid, signal.SIGSTOP)
        for pid in list(filter(_catches_abort, stuck))[:_MOST_STACKS]:
            _signal(pid, signal.SIGABRT)
            _signal(pid, signal.SIGCONT)
            deadline = time.monotonic() + _STACK_SECONDS
            while time.monotonic() < deadline and (status := _status(str(pid))) and status.state != "Z":
                time.sleep(0.01)

    def kill(self) -> None:
        """Again for those that were forked meanwhile."""
        killed: set[int] = set()
        for _ in range(_KILL_ROUNDS):
            if not (fresh := set(self.alive()) - killed):
                break
            for pid in fresh:
                _signal(pid, signal.SIGKILL)
            killed |= fresh


def with_descendants(pids: Iterable[int], statuses: Mapping[int, Status]) -> set[int]:
    family = set(pids)
    while children := {pid for pid, status in statuses.items() if status.parent in family} - family:
        family |= children
    return family


def listens(pids: Iterable[int]) -> bool:
    """Whether one of the processes listens on a TCP port."""
    sockets = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}") as lines:
            sockets |= {f"socket:[{fields[9]}]" for fields in map(str.split, lines) if fields[3] == _LISTENING}
    for pid in pids:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{descriptor}") in sockets:
                        return True
    return False


def _adopt_orphans() -> None:
    """Makes the agent the parent of each process whose own parent ends, so that a daemon is still seen."""
    with suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _is_adopted(status: Status) -> bool:
    """Whether the agent is its parent. The agent's own helpers, which search for regexes, bear the agent's name."""
    return status.parent == os.getpid() and status.name != AGENT_NAME


def _every_status() -> dict[int, Status]:
    return {int(pid): status for pid in os.listdir("/proc") if pid.isdigit() and (status := _status(pid))}


@contextmanager
def _first_to_be_killed() -> Iterator[None]:
    """When memory runs out, what is started here goes before the agent, and before anything of the host's."""
    with ExitStack() as restoring:
        with suppress(OSError), open(_OOM_SCORE) as score:
            restoring.callback(_set_oom_score, score.read())
            _set_oom_score("1000")
        yield


def _set_oom_score(value: str) -> None:
    with suppress(OSError), open(_OOM_SCORE, "w") as score:
        score.write(value)


def oom_kills() -> int:
    """How many processes the kernel has killed for memory in this container, by cgroup v2 or v1."""
    return _counter("oom_kill", "memory.events", "memory/memory.oom_control")


def refused_forks() -> int:
    """How often this container's limit on processes and threads has been hit."""
    return _counter("max", "pids.events", "pids/pids.events")


def _counter(name: str, *files: str) -> int:
    for file in files:
        with suppress(OSError), open(f"/sys/fs/cgroup/{file}") as counters:
            return int(dict(line.split() for line in counters).get(name, 0))
    return 0


def _status(pid: str) -> Status | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            start, _, rest = file.read().rpartition(b")")
        name = start.partition(b"(")[2].decode(errors="replace")
        fields = rest.split()
        return Status(name, fields[0].decode(), int(fields[1]), int(fields[3]), int(fields[-1]))
    except (OSError, IndexError):
        return None


def _catches_abort(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as lines:
        caught = next(int(line.split()[1], 16) for line in lines if line.startswith(b"SigCgt:"))
        is_shell = os.path.basename(os.readlink(f"/proc/{pid}/exe")) in ("bash", "dash", "sh")
        return bool(caught >> (signal.SIGABRT - 1) & 1) and not is_shell
    return False


def _signal(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)
