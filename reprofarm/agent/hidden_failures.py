"""Finds the failures that a command's exit code does not show, and the work that it left in the background."""

from __future__ import annotations

import os
import re
import signal
from contextlib import suppress
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .commands import HOUSEKEEPING, has_work_after, is_work, is_written_as_a_check, programs, starts_a_shell
from .shell_steps import Step, shell_steps
from .surroundings import read_scripts
from .tracing import Record

_MOST_FAILURES = 20
# These are how a program is told to stop, or that its reader has had enough.
_STOP_ERRORS = ("KeyboardInterrupt", "BrokenPipeError")
_STOP_STATUSES = tuple(128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM))
_UNFLUSHED = 120  # Python's exit code when its last output could not be written
_TIMED_OUT = 124  # that of `timeout`
_NO_SUCH_JOB = 127
_EARLY_READERS = ("head", "grep -q", "grep -m")


class Ending(NamedTuple):
    """How a Python process failed: by an uncaught error, or through `sys.exit`."""

    position: int
    pid: str
    program: str
    error: str  # its class
    exit_code: int
    traceback: str


class History:
    """What one command of the scenario did, as its trace tells it."""

    def __init__(self, command: str, trace: Sequence[Record], workdir: str) -> None:
        self._workdir = workdir
        self.trace = trace
        self._command = command
        self._is_traced = any(record.kind == "command" for record in trace)
        # A single command is not traced, and is then the only step.
        self._steps = shell_steps(trace) if self._is_traced else [Step(command, -1, len(trace))]
        self._work = [step for step in self._steps if is_work(step.command)]
        self._foreground = [step for step in self._work if not (step.job or step.is_in_a_job)]
        self._starts = [record for record in trace if record.kind == "python"]
        self._endings = [
            Ending(
                record.position, record.pid, record.fields[0], record.fields[1], int(record.fields[2]), record.fields[3]
            )
            for record in trace
            if record.kind == "failed" and record.fields[0] not in HOUSEKEEPING
        ]

    @property
    def ran_work(self) -> bool:
        """Whether it ran anything but housekeeping."""
        return bool(self._work or self._starts)

    @property
    def background_work(self) -> list[Step]:
        """The jobs that are the work itself. A job that other work followed is only that work's helper."""
        last_began = max((step.began for step in self._foreground if step.ended < len(self.trace)), default=-1)
        return [step for step in self._work if step.job and step.began > last_began]

    @property
    def helpers(self) -> list[int]:
        """The process ids of the other jobs."""
        work = {step.job for step in self.background_work}
        return [pid for pid in self.jobs if str(pid) not in work]

    @property
    def has_finished_work(self) -> bool:
        """Whether some work was seen to come to its end."""
        if not self._is_traced:
            has_a_python_finished = any(record.kind == "finished" for record in self.trace)
            return has_a_python_finished or any(not starts_a_shell(step.command) for step in self._work)
        return any(step.ended < len(self.trace) and not starts_a_shell(step.command) for step in self._foreground)

    @property
    def has_work_ahead(self) -> bool:
        """Whether the shell has put work in the background, and is doing other work or has some still to come."""
        running = [step for step in self._steps if step.ended == len(self.trace) and not (step.job or step.is_in_a_job)]
        if not running or not any(step.job for step in self._work):
            return False
        current = running[-2] if running[1:] and running[-1].command.startswith("tee") else running[-1]
        if is_work(current.command):
            return True
        is_endless = current.command.startswith(("wait", "tail"))
        return not is_endless and has_work_after(current.command, self._scripts(current.script))

    @property
    def jobs(self) -> list[int]:
        """The process ids of all that was put in the background."""
        return [int(step.job) for step in self._steps if step.job.isdigit()]

    def job_statuses(self, adopted: Mapping[int, int]) -> dict[str, tuple[int, int]]:
        """Returns each known exit code of a job, with the position at which it was known.

        `adopted` has the exit codes of the jobs that outlived their shell.
        """
        statuses = {str(pid): (status, len(self.trace)) for pid, status in adopted.items()}
        for record in self.trace:
            if record.kind == "job" and int(record.fields[0]) != _NO_SUCH_JOB:
                statuses.setdefault(record.pid, (int(record.fields[0]), record.position))
        return statuses

    def failures(self, adopted: Mapping[int, int]) -> list[dict[str, Any]]:
        """Returns each hidden failure, in the form of `HiddenFailure`."""
        statuses = self.job_statuses(adopted)
        explained: set[Ending] = set()
        found = []
        for step in self._work:
            status, known_at = statuses.get(step.job, (None, 0)) if step.job else (step.status, step.ended)
            if not status:
                continue
            endings = self._endings_of(step)
            explained.update(endings)
            ending = endings[-1] if endings else None
            if status in _STOP_STATUSES or (ending and ending.error in _STOP_ERRORS):
                continue
            is_checked = not step.job and self._is_checked(step)
            if self._job_counts(step, status, known_at, ending) if step.job else self._counts(step, is_checked):
                failure = {"command": step.command, "exit_code": status, "may_be_handled": is_checked}
                found.append({**failure, "traceback": ending.traceback if ending else ""})
        for ending in self._endings:
            if ending not in explained and ending.error not in _STOP_ERRORS:
                found += self._untraced_failure(ending)
        return [*found, *self._failed_preparation()][:_MOST_FAILURES]

    def _endings_of(self, step: Step) -> list[Ending]:
        if step.job:
            return [ending for ending in self._endings if ending.pid == step.job]
        # A subshell in a pipeline may start its Python before the pipeline's other commands have their records.
        began = min(other.began for other in self._steps if other.command == step.command and other.ended >= step.began)
        return [ending for ending in self._endings if began < ending.position < step.ended]

    def _counts(self, step: Step, is_checked: bool) -> bool:
        """Whether the failure of a command in the foreground means that the work was not done."""
        is_python = self._ran_python(step)
        if any(reader.startswith(_EARLY_READERS) for reader in step.readers) and (
            step.status == _UNFLUSHED or not is_python
        ):
            return False
        is_logged = any(reader.startswith("tee") for reader in step.readers)
        if not is_checked and (is_python or is_logged):
            return True
        # Another program may be an optional step, and a checked failure has a fallback, if work went well afterwards.
        if any(other.began >= step.ended and not other.status for other in self._work):
            return False
        is_optional = is_checked and (not is_python or " -c " in step.command)
        return not (is_optional and any(other.status == 0 for other in self._foreground))

    def _job_counts(self, step: Step, status: int, known_at: int, ending: Ending | None) -> bool:
        """Whether a job failed by itself. One that is killed, or whose time is up, may exit with any code."""
        if ending and ending.traceback:
            return True
        if status == _TIMED_OUT and step not in self.background_work:
            return False
        # The shell looks for ended jobs just after it has announced a `kill`.
        meanwhile = (other for other in self._steps if step.began < other.began and other.ended <= known_at)
        return not any("kill" in other.command for other in meanwhile)

    def _is_checked(self, step: Step) -> bool:
        """Whether the shell acted on the step's failure, or on that of a function that it is in."""
        if re.search(r"\$\?|PIPESTATUS", step.following) and not step.following.startswith(("echo", "printf")):
            return True
        return any(
            is_written_as_a_check(command, self._scripts(step.script)) for command in (step.command, *step.callers)
        )

    def _ran_python(self, step: Step) -> bool:
        if any(name.startswith("python") for name in programs(step.command)):
            return True
        jobs = {other.job for other in self._steps}
        return any(step.began < start.position < step.ended and start.pid not in jobs for start in self._starts)

    def _untraced_failure(self, ending: Ending) -> list[dict[str, Any]]:
        """Describes a Python's failure whose exit code no traced shell saw, unless its shell had a fallback."""
        start = next((each for each in reversed(self._starts) if each.pid == ending.pid), None)
        failure = {"traceback": ending.traceback, "may_be_handled": True}
        if start is None or start.fields[0] == "python":  # a process that was forked has no record of its start
            return [{**failure, "is_subprocess": True}] if ending.traceback else []
        script = ending.program
        is_checked = is_written_as_a_check(script, self._scripts())
        finished = {record.pid for record in self.trace if record.kind == "finished"}
        others = self._starts if script == "-c" else [each for each in self._starts if each.position > ending.position]
        if is_checked and any(each.pid in finished for each in others):
            return []
        return [{**failure, "command": f"python {script}", "exit_code": ending.exit_code, "may_be_handled": is_checked}]

    def _failed_preparation(self) -> list[dict[str, Any]]:
        """Describes the failure that kept all work from starting, as in `cd missing && python run.py`."""
        if self.ran_work:
            return []
        failed = [step for step in self._steps if step.status and step.command.startswith(("cd ", "source ", ". "))]
        return [{"command": step.command, "exit_code": step.status, "may_be_handled": True} for step in failed[:1]]

    def _scripts(self, own: str = "") -> Iterator[str]:
        """Yields the texts that a command may be written in, the likeliest first. `own` is the file that bash named."""
        yield from _read(self._workdir, [own])
        yield self._command
        yield from _read(
            self._workdir, [word for step in self._steps for word in step.command.split() if word.endswith(".sh")]
        )
        yield from read_scripts(self._workdir, (".sh",))


def _read(folder: str, paths: Sequence[str]) -> Iterator[str]:
    for path in dict.fromkeys(paths):
        with suppress(OSError), open(os.path.join(folder, path), errors="replace") as script:
            yield script.read(2**20)
