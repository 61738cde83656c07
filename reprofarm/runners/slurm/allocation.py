"""One Slurm job, held by an `srun` for as long as a `with` block lasts."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from reprofarm.containers.client import DockerEngine
from reprofarm.errors import FarmFault
from reprofarm.runners.slurm import outcomes, tools
from reprofarm.runners.slurm.link import BOOT, Link
from reprofarm.runners.slurm.node_side import BEAT_SECONDS
from reprofarm.runners.slurm.outcomes import JobState

SILENCE_SECONDS = 60
_TICK_SECONDS = 0.1
# Between questions to Slurm about a job that has started: while its node is silent, and while it speaks.
_TICKS_OF_DOUBT, _TICKS_OF_TRUST = 50, 200
_PARTING_SECONDS, _LAST_WORDS_SECONDS = 30, 2
_LONGEST_PAUSE_SECONDS = 30  # between looks at the queue: a controller serves many users
_ONE_TASK = ("--nodes=1", "--ntasks=1", "--mpi=none", "--export=NONE", "--chdir=/")
# Only a farm that was killed closes this shell's input without a line. Its job may still be in the queue.
_WATCHDOG = 'read -r _ || { scancel --user="$(id -u)" --name="$1"; rm -f "$2"/docker "$2"/said; rmdir "$2"; }'


class Allocation:
    def __init__(self, name: str, srun: "subprocess.Popen[bytes]", folder: str, cancelled: threading.Event) -> None:
        assert srun.stdin and srun.stdout
        self.name, self.engine = name, DockerEngine(f"unix://{folder}/docker")
        self.link = Link(srun.stdin, srun.stdout, f"{folder}/docker")
        self.id = self.node = ""
        self._srun, self._folder, self._cancelled = srun, folder, cancelled
        self._given_up: FarmFault | None = None

    def await_start(self, patience: float, on_waiting: Callable[[JobState], None]) -> bool:
        """False if it has not started after `patience` seconds. Raises Blocked if Slurm refuses it."""
        began, next_look = time.monotonic(), 1.0
        while not wait([self.link.greeting], _TICK_SECONDS).done:
            waited = time.monotonic() - began
            if self._cancelled.is_set():
                raise FarmFault("the run was cancelled while it waited in Slurm's queue")
            if waited >= next_look:
                next_look = waited + min(waited, max(1, patience - waited), _LONGEST_PAUSE_SECONDS)
                if not self._keeps_waiting(waited - patience, on_waiting):
                    return False
        self._greet()
        return True

    def _keeps_waiting(self, overdue: float, on_waiting: Callable[[JobState], None]) -> bool:
        """A job that has its node is given a while longer to speak."""
        state = self._state()
        if state and state.state == "PENDING":
            on_waiting(state)
            return overdue < 0
        return overdue < SILENCE_SECONDS

    def _greet(self) -> None:
        if self.link.greeting.exception():
            self._await_srun(_PARTING_SECONDS)
            raise outcomes.never_started(self._state(), self._said())
        self.id, self.node = self.link.greeting.result()
        threading.Thread(target=self._watch, daemon=True).start()
        threading.Thread(target=self._beat, daemon=True).start()

    def _watch(self) -> None:
        """It counts ticks, not the clock: a farm that was suspended has not been listening."""
        ticks = quiet = 0
        while not self.link.broken.wait(_TICK_SECONDS):
            ticks, quiet = ticks + 1, 0 if self.link.heard.is_set() else quiet + 1
            self.link.heard.clear()
            if ticks % _TICKS_OF_TRUST == 0 or (quiet and quiet % _TICKS_OF_DOUBT == 0):
                self._given_up = self._why_give_up(quiet * _TICK_SECONDS)
            if self._given_up or self._cancelled.is_set():
                self.link.cut()

    def _why_give_up(self, quiet_seconds: float) -> FarmFault | None:
        """srun goes on long after Slurm has given its node up, and so does a task whose slurmd alone has died."""
        state = self._state()
        if state and state.state != "RUNNING":
            return outcomes.cut_short(state, self.node, self._said())
        if quiet_seconds >= SILENCE_SECONDS:
            return outcomes.lost(self.node, f"job {self.id} was silent for {SILENCE_SECONDS} s")
        return None

    def _beat(self) -> None:
        while not self.link.broken.wait(BEAT_SECONDS):
            self.link.beat()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """A broken connection is only the symptom: what Slurm did to the job is the cause."""
        try:
            yield
        except FarmFault as fault:
            raise self._cause_of(fault) from None

    def _cause_of(self, fault: FarmFault) -> FarmFault:
        if self._cancelled.is_set():
            return FarmFault("the run was cancelled")
        if self._given_up:
            return self._given_up
        if problem := self.link.engine_problem:
            return outcomes.without_engine(self.node, problem)
        state = self._state()
        if self.link.broken.is_set() or (state and state.state != "RUNNING"):
            return outcomes.cut_short(state or JobState(self.id, "", self.node), self.node, self._said())
        return outcomes.NodeFault(f"{fault} (on {self.node})", self.node)

    def _state(self) -> JobState | None:
        with suppress(FarmFault):
            mine = (f"--user={os.getuid()}", f"--name={self.name}")
            said = tools.call("squeue", "--noheader", "--all", "--states=all", *mine, "--format=%i|%T|%N|%r")
            return next((JobState(*line.split("|", 3)) for line in said.splitlines() if line.count("|") >= 3), None)
        return None

    def _said(self) -> str:
        with suppress(OSError), open(f"{self._folder}/said", errors="replace") as said:
            return tools.complaint(said.read())
        return ""

    def _await_srun(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._srun.wait(seconds)

    def end(self) -> None:
        """A job that started ends by itself, so that Slurm records it as completed."""
        self.link.close()
        if self.node:
            self._await_srun(_LAST_WORDS_SECONDS if self._given_up else _PARTING_SECONDS)
        if self._srun.poll() is None:
            with suppress(FarmFault):
                tools.call("scancel", f"--user={os.getuid()}", f"--name={self.name}")
            self._stop_srun()

    def _stop_srun(self) -> None:
        self._srun.terminate()  # which also withdraws a job that scancel came too early for
        self._await_srun(_LAST_WORDS_SECONDS)
        self._srun.kill()
        self._srun.wait()


@contextmanager
def submitted(
    title: str, options: Sequence[str], python: str, engine_socket: str, cancelled: threading.Event
) -> Iterator[Allocation]:
    name = f"reprofarm-{re.sub(r'[^A-Za-z0-9_.-]', '_', title)[:40]}-{os.urandom(4).hex()}"
    task = ("/usr/bin/env", python, "-I", "-S", "-c", BOOT, engine_socket)
    with ExitStack() as cleanup:
        # Not under TMPDIR, which may be too long for a socket's path. Only this user can enter it.
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reprofarm-slurm-", dir="/tmp"))
        watchdog = _start(["sh", "-c", _WATCHDOG, "sh", name, folder], subprocess.DEVNULL, subprocess.DEVNULL)
        cleanup.callback(watchdog.communicate, b"\n")
        with open(f"{folder}/said", "wb") as said:
            srun = _start(["srun", *options, *_ONE_TASK, f"--job-name={name}", *task], subprocess.PIPE, said)
        allocation = Allocation(name, srun, folder, cancelled)
        cleanup.callback(allocation.end)
        yield allocation


def _start(command: list[str], output: int, errors: IO[bytes] | int) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that Ctrl-C reaches the farm alone, which then ends things in their order."""
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            env=tools.environment(),
            cwd="/",
            start_new_session=True,
        )
    except OSError as error:
        raise tools.cannot_start(command[0], error) from None
