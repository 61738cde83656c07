"""Holds one Slurm job for as long as a `with` block lasts.

The job is an `srun` whose task is the helper of reprofarm/remote. So the farm reaches the node's Docker engine and
its cards through srun's input and output.
"""

import os
import re
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from reprofarm.containers.client import DockerEngine, engine_behind
from reprofarm.errors import FarmFault, NodeFault
from reprofarm.remote.client import PYTHON_ARGUMENTS, Connection, listen_at
from reprofarm.runners.slurm import outcomes
from reprofarm.runners.slurm.cluster import cannot_start, error_summary, run_tool, tool_environment
from reprofarm.runners.slurm.outcomes import JobState, NodeUnfit
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_NODE_SILENCE_SECONDS = 60  # after which the farm gives the node up
_FARM_SILENCE_SECONDS = 600  # after which the helper removes its container and ends the job
_TICK_SECONDS = 0.1
# How often Slurm is asked about a job that has started: always, and while its node is silent.
_TICKS_BETWEEN_CHECKS = 200
_TICKS_BETWEEN_CHECKS_WHEN_SILENT = 50
_MAX_QUEUE_POLL_SECONDS = 30  # a controller serves many users
_SRUN_EXIT_SECONDS = 30
_SRUN_QUICK_EXIT_SECONDS = 2
_ONE_TASK = ("--nodes=1", "--ntasks=1", "--mpi=none", "--export=NONE", "--chdir=/")
# Only a farm that was killed closes this shell's input without sending a line. Its job may still be in the queue.
_WATCHDOG = 'read -r _ || { scancel --user="$(id -u)" --name="$1"; rm -f "$2"/docker "$2"/stderr; rmdir "$2"; }'


class Allocation:
    """A job that was submitted. It has an `id` and a `node` once `await_start` has returned True."""

    def __init__(
        self,
        name: str,
        srun: subprocess.Popen[bytes],
        srun_stderr: Path,
        connection: Connection,
        cancelled: threading.Event,
    ) -> None:
        self.name = name
        self.connection = connection
        self.id = ""
        self.node = ""
        self._srun = srun
        self._srun_stderr = srun_stderr
        self._cancelled = cancelled
        self._given_up: FarmFault | None = None  # why the farm stopped waiting for the node

    @property
    def engine(self) -> DockerEngine:
        """The node's Docker engine."""
        return engine_behind(self.connection)

    def await_start(self, timeout: float, on_pending: Callable[[JobState], None]) -> bool:
        """Waits for the job to start. Returns False after `timeout` seconds, and raises Blocked if Slurm refuses it."""
        started = time.monotonic()
        next_poll = 1.0
        while not wait([self.connection.greeting], _TICK_SECONDS).done:
            waited = time.monotonic() - started
            if self._cancelled.is_set():
                raise FarmFault("the run was cancelled while it waited in Slurm's queue")
            if waited >= next_poll:
                next_poll = waited + min(waited, max(1, timeout - waited), _MAX_QUEUE_POLL_SECONDS)
                if not self._should_keep_waiting(waited - timeout, on_pending):
                    return False
        if self.connection.greeting.exception():
            self._await_srun(_SRUN_EXIT_SECONDS)
            raise outcomes.never_started(self._state(), self._srun_errors())
        greeting = self.connection.greeting.result()
        self.id = greeting.slurm_job
        self.node = greeting.slurm_node
        self.connection.name = f"{self.node} (job {self.id})"
        threading.Thread(target=self._watch, daemon=True).start()
        return True

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """Replaces a FarmFault in the block by its cause. A broken connection only shows what Slurm did to the job."""
        try:
            yield
        except NodeUnfit:
            raise  # it names its cause already, and its class keeps later runs off the node
        except FarmFault as fault:
            raise self._cause_of(fault) from fault

    def end(self) -> None:
        """Ends the job. One that has started ends by itself, so that Slurm records it as completed."""
        self.connection.close()
        if self.node:
            self._await_srun(_SRUN_QUICK_EXIT_SECONDS if self._given_up else _SRUN_EXIT_SECONDS)
        if self._srun.poll() is None:
            with suppress(FarmFault):  # it is logged, and srun is stopped anyway
                run_tool("scancel", f"--user={os.getuid()}", f"--name={self.name}")
            self._stop_srun()
        code = self._srun.returncode
        logger.debug("the srun of %s ended with code %d; its error output: %s", self.name, code, self._read_stderr())

    def _should_keep_waiting(self, overdue_seconds: float, on_pending: Callable[[JobState], None]) -> bool:
        state = self._state()
        if state and state.state == "PENDING":
            on_pending(state)
            return overdue_seconds < 0
        # A job that has its node is given a while longer to start the helper.
        return overdue_seconds < _NODE_SILENCE_SECONDS

    def _watch(self) -> None:
        """Closes the connection if the run is cancelled, if Slurm ends the job, or if the node goes silent.

        It counts ticks and does not read the clock, because a farm that was suspended has not been listening.
        """
        ticks = 0
        silent_ticks = 0
        while not self.connection.ended.wait(_TICK_SECONDS):
            ticks += 1
            if self.connection.heard.is_set():
                self.connection.heard.clear()
                silent_ticks = 0
            else:
                silent_ticks += 1
            is_due = ticks % _TICKS_BETWEEN_CHECKS == 0
            is_due_for_silence = silent_ticks > 0 and silent_ticks % _TICKS_BETWEEN_CHECKS_WHEN_SILENT == 0
            if is_due or is_due_for_silence:
                self._given_up = self._why_give_up(silent_ticks * _TICK_SECONDS)
            if self._given_up or self._cancelled.is_set():
                self.connection.close()

    def _why_give_up(self, silent_seconds: float) -> FarmFault | None:
        # srun goes on long after Slurm has given its node up, and so does a task whose slurmd alone has died.
        state = self._state()
        if state and state.state != "RUNNING":
            return outcomes.ended_early(state, self.node, self._srun_errors())
        if silent_seconds >= _NODE_SILENCE_SECONDS:
            return outcomes.node_lost(self.node, f"job {self.id} was silent for {_NODE_SILENCE_SECONDS} s")
        return None

    def _cause_of(self, fault: FarmFault) -> FarmFault:
        logger.debug("looking for the cause of a fault in job %s", self.id, exc_info=fault)
        if self._cancelled.is_set():
            return FarmFault("the run was cancelled")
        if self._given_up:
            return self._given_up
        if self.connection.engine_problem:
            return outcomes.engine_unreachable(self.node, self.connection.engine_problem)
        state = self._state()
        if self.connection.ended.is_set() or (state and state.state != "RUNNING"):
            return outcomes.ended_early(state or JobState(self.id, "", self.node), self.node, self._srun_errors())
        return NodeFault(f"{fault.reason} (on {self.node})", node=self.node, hint=fault.hint, output=fault.output)

    def _state(self) -> JobState | None:
        """Asks Slurm for the job's state. Returns None if Slurm does not answer, or does not list the job."""
        filters = ("--all", "--states=all", f"--user={os.getuid()}", f"--name={self.name}")
        try:
            output = run_tool("squeue", "--noheader", *filters, "--format=%i|%T|%N|%r")
        except FarmFault:  # it is logged
            return None
        for line in output.splitlines():
            if line.count("|") >= 3:
                return JobState(*line.split("|", 3))
        return None

    def _srun_errors(self) -> str:
        return error_summary(self._read_stderr())

    def _read_stderr(self) -> str:
        try:
            return self._srun_stderr.read_text(errors="replace")
        except OSError:
            return ""

    def _await_srun(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._srun.wait(seconds)

    def _stop_srun(self) -> None:
        self._srun.terminate()  # which also withdraws a job that scancel came too early for
        self._await_srun(_SRUN_QUICK_EXIT_SECONDS)
        self._srun.kill()
        self._srun.wait()


@contextmanager
def submit(
    title: str, options: Sequence[str], python: str, engine_socket: str, cancelled: threading.Event
) -> Iterator[Allocation]:
    """Submits a job with srun's `options`, and ends or withdraws it after the block.

    `title` goes into the job's name. `python` and `engine_socket` are the node's.
    """
    safe_title = re.sub(r"[^A-Za-z0-9_.-]", "_", title)[:40]
    name = f"reprofarm-{safe_title}-{os.urandom(4).hex()}"
    command = ["srun", *options, *_ONE_TASK, f"--job-name={name}", "/usr/bin/env", python, *PYTHON_ARGUMENTS]
    with ExitStack() as cleanup:
        # It is not under TMPDIR, which may be too long for a socket's path. Only this user can enter it.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="reprofarm-slurm-", dir="/tmp")))
        watchdog = _start(["sh", "-c", _WATCHDOG, "sh", name, str(folder)], subprocess.DEVNULL, subprocess.DEVNULL)
        cleanup.callback(watchdog.communicate, b"\n")
        listener = cleanup.enter_context(listen_at(folder / "docker"))
        logger.debug("running %s", shlex.join(command))
        with (folder / "stderr").open("wb") as stderr:
            srun = _start(command, subprocess.PIPE, stderr)
        connection = Connection(
            name, srun, listener, engine_socket=engine_socket, silence_seconds=_FARM_SILENCE_SECONDS
        )
        allocation = Allocation(name, srun, folder / "stderr", connection, cancelled)
        cleanup.callback(allocation.end)
        yield allocation


def _start(command: list[str], stdout: int, stderr: IO[bytes] | int) -> subprocess.Popen[bytes]:
    """Starts a program in a session of its own. So Ctrl-C reaches only the farm, which then ends things in order."""
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            env=tool_environment(),
            cwd="/",
            start_new_session=True,
        )
    except OSError as error:
        raise cannot_start(command[0], error) from error
