"""One launch of a scenario, from its start until it is known how it ends."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Any, Callable, Mapping

from .commands import HOUSEKEEPING
from .hidden_failures import History
from .log import Log
from .processes import Processes, listens, shell_status, with_descendants
from .redirected import RedirectedOutput
from .tracing import Record, Tracing, read_trace

if TYPE_CHECKING:
    from .effects import Watch

DRAIN_SECONDS = 1.0
_POLL_SECONDS = 0.02
_STALL_SECONDS = 2.0  # a longer gap between two polls means that the whole container was paused
# These conditions are settled only when the run is over. A metric's first value may be a warm-up.
_DECIDED_AT_THE_END = ("exit", "signal", "hang", "metric", "status", "reply")


class Run:
    def __init__(
        self, job: Mapping[str, Any], processes: Processes, log: Log, tracing: Tracing, watch: Watch | None
    ) -> None:
        self.job = job
        self.processes = processes
        self.log = log
        self.tracing = tracing
        self.probe_imports: set[tuple[str, ...]] = set()  # the fields of the `import` records of `run` probes
        self._watch = watch
        self._log_files = RedirectedOutput(log.writer)
        self._stalled_seconds = 0.0
        self._history_at_exit: History | None = None
        self._stops_early = not any(key in job["bug"] for key in _DECIDED_AT_THE_END)
        self._launched, self._exited = threading.Event(), threading.Event()
        threading.Thread(target=self._await_exit, daemon=True).start()  # while there is still room for a thread
        self._trace = tracing.new_trace()
        self.started = self._polled = time.monotonic()
        self.launch = processes.start(job["launch"], log.writer, self._trace)
        self._launched.set()

    def _await_exit(self) -> None:
        self._launched.wait()
        self.launch.wait()
        self._exited.set()

    def awaits_only(self, condition: str) -> bool:
        """Whether every other condition of the bug is known to hold."""
        others = any(key in self.job["bug"] for key in _DECIDED_AT_THE_END if key != condition)
        return not others and (self.log.bug_seen.is_set() or not self.log.is_watched)

    def wait(self, seconds: float, done: Callable[[], bool] = lambda: False) -> str | None:
        """Waits until `done`, or returns what came first: "exit", "bug-seen", "given-up" or "timeout"."""
        deadline = self._running_time() + seconds
        while not self._is_over():
            now = self._running_time()
            self.processes.reap()
            if self._stops_early and self.log.bug_seen.is_set():
                return "exit" if self._ends_within(DRAIN_SECONDS) else "bug-seen"
            if self.log.problem:
                return "given-up"
            if done():
                return None
            if now > deadline:
                return "timeout"
            self._ends_within(_POLL_SECONDS)
        self._running_time()
        return "exit"

    def _running_time(self) -> float:
        """Returns the time on a clock that stands still while the container is paused."""
        now = time.monotonic()
        if now - self._polled > _STALL_SECONDS:
            self._stalled_seconds += now - self._polled
        self._polled = now
        return now - self._stalled_seconds

    def _is_over(self) -> bool:
        """A launch that puts its server or its work in the background and exits 0 has not ended the run."""
        if not self._exited.is_set():
            return False
        if self.launch.returncode:
            return True
        return not (self._lingers() if self.job["ready"] else self._works_in_the_background())

    def _lingers(self) -> bool:
        return bool(self.processes.alive())

    def _works_in_the_background(self) -> bool:
        """Whether a script's work still runs after its launch has ended. A helper that it left running is no work."""
        history = self._history_at_exit = self._history_at_exit or self._history()
        if history.has_finished_work and (self.log.health_seen or not history.background_work):
            return False
        statuses = self.processes.statuses()
        # What is older than the first job was left behind by earlier work.
        first_job = min((int(step.job) for step in history.background_work), default=0)
        helpers = with_descendants([*history.helpers, *(pid for pid in statuses if pid < first_job)], statuses)
        running = [status for pid, status in statuses.items() if pid not in helpers and status.state != "Z"]
        return any(status.name not in HOUSEKEEPING for status in running)

    def is_still_setting_up(self) -> bool:
        """Whether a launch that put its server in the background has more to do, such as to load a model into it."""
        history = self._history()
        if self._exited.is_set() or not history.has_work_ahead:
            return False
        statuses = self.processes.statuses()
        foreground = with_descendants([self.launch.pid], statuses) - with_descendants(history.jobs, statuses)
        return not listens(foreground)  # a server in the foreground never ends

    def _history(self) -> History:
        return History(self.job["launch"], read_trace(self._trace), self.job["folders"]["work"])

    def _ends_within(self, seconds: float) -> bool:
        if self._exited.is_set():
            time.sleep(seconds)
        return self._exited.wait(seconds) and self._is_over()

    def copy_log_files(self) -> None:
        """Adds to the log what the scenario has written to log files of its own so far."""
        # A metric's last value counts, and an earlier program's file would come after it.
        self._log_files.find_in_trace(read_trace(self._trace), only_the_last="metric" in self.job["bug"])
        if "metric" not in self.job["bug"]:
            self._log_files.find_in_processes(self.processes.alive())
        self._log_files.copy()

    def end(self, ended_by: str, *, stuck: bool) -> dict[str, Any]:
        """Ends every process. What they print from here on is the agent's doing, and is not judged."""
        status = self.launch.returncode if ended_by == "exit" else None
        seconds = time.monotonic() - self.started
        if ended_by == "exit":
            self._let_stragglers_finish()
        self.copy_log_files()
        judged_bytes = self.log.flush()
        traced = self._traced_evidence()
        if stuck:
            self.processes.dump_stacks()
            self._log_files.copy()
        self.processes.kill()
        self.log.close()
        return {
            "ended_by": ended_by,
            "exit_code": None if status is None else shell_status(status),
            "seconds": round(seconds, 3),
            "judged_bytes": judged_bytes,
            "dropped_bytes": self.log.dropped,
            "problem": self.log.problem,
            "stalled_seconds": round(self._stalled_seconds, 3),
            **traced,
        }

    def _traced_evidence(self) -> dict[str, Any]:
        history = self._history()
        exit_codes = self.processes.orphan_exit_codes()
        evidence: dict[str, Any] = {"hidden_failures": history.failures(exit_codes), "ran_work": history.ran_work}
        if not self.job["ready"]:
            known = history.job_statuses(exit_codes)
            evidence["unfinished_jobs"] = [step.command for step in history.background_work if step.job not in known]
        if self._watch:
            imports = [Record(0, "import", "", list(fields)) for fields in self.probe_imports.copy()]
            evidence["no_effect"] = self._watch.causes_of_no_effect(history.trace, imports)
            evidence["overridden"] = self._watch.overridden_for_the_failure(history.trace)
            evidence["unimported"] = self._watch.unimported([*history.trace, *imports])
        return evidence

    def _let_stragglers_finish(self) -> None:
        """A worker or a `tee` may still be writing the last lines."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._lingers() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
