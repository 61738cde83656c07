"""Finds the failures that a command's exit code does not show, and the work that it left in the background."""

from __future__ import annotations

import os
import re
import signal
from contextlib import suppress
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .commands import HOUSEKEEPING, has_work_after, is_work, is_written_as_a_check, programs, starts_a_shell
from .shell_steps import ShellStep, shell_steps
from .tracing import TraceRecord, records_of_kind
from .workdir import MOST_SCRIPT_CHARACTERS, read_scripts

# These are no failures: the program was asked to stop, or its reader closed the pipe.
STOP_ERRORS = ("KeyboardInterrupt", "BrokenPipeError")
_STOP_STATUSES = tuple(128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM))

_MOST_FAILURES = 20
_UNFLUSHED = 120  # Python's exit code when its last output could not be written
_TIMED_OUT = 124  # the exit code of `timeout`
_NO_SUCH_JOB = 127  # the exit code of `wait`
_EARLY_READERS = ("head", "grep -q", "grep -m")  # these close their pipe before its end


class _PythonFailure(NamedTuple):
    """How a Python process failed: by an uncaught error, or through `sys.exit`."""

    position: int  # in the trace
    pid: str
    program: str
    error: str  # its class
    exit_code: int
    traceback: str


class JobStatus(NamedTuple):
    """The exit code of a background job, and the position in the trace at which it became known."""

    exit_code: int
    known_at: int


class CommandHistory:
    """What a launch or a `run` probe did, according to its trace.

    A job is a command that the shell put in the background. Work is any command that is not housekeeping.
    """

    def __init__(self, command: str, trace: Sequence[TraceRecord], workdir: str) -> None:
        self.trace = trace
        self._command = command
        self._workdir = workdir
        self._is_traced = bool(records_of_kind(trace, "command"))
        if self._is_traced:
            self._steps = shell_steps(trace)
        else:  # a single command is not traced, and is then the only step
            self._steps = [ShellStep(command, -1, len(trace))]
        self._work = [step for step in self._steps if is_work(step.command)]
        self._foreground_work = [step for step in self._work if step.is_in_the_foreground]
        self._python_starts = records_of_kind(trace, "python")
        self._python_failures = _python_failures(trace)

    @property
    def ran_work(self) -> bool:
        """Whether it ran anything but housekeeping."""
        return bool(self._work or self._python_starts)

    @property
    def jobs(self) -> list[int]:
        """The process ids of all its jobs."""
        return [int(step.job) for step in self._steps if step.job.isdigit()]

    @property
    def background_work(self) -> list[ShellStep]:
        """The jobs that are the work itself. A job that other work followed is only that work's helper."""
        last_began = max((step.began for step in self._foreground_work if self._has_ended(step)), default=-1)
        return [step for step in self._work if step.job and step.began > last_began]

    @property
    def helpers(self) -> list[int]:
        """The process ids of the jobs that are not `background_work`."""
        work = {step.job for step in self.background_work}
        return [pid for pid in self.jobs if str(pid) not in work]

    @property
    def has_finished_work(self) -> bool:
        """Whether some work was seen to come to its end."""
        if self._is_traced:
            return any(self._has_ended(step) and not starts_a_shell(step.command) for step in self._foreground_work)
        if records_of_kind(self.trace, "finished"):
            return True
        return any(not starts_a_shell(step.command) for step in self._work)

    @property
    def has_work_ahead(self) -> bool:
        """Whether the shell has put work in the background, and is doing other work or has some still to come."""
        running = [step for step in self._steps if step.is_in_the_foreground and not self._has_ended(step)]
        if not running or not any(step.job for step in self._work):
            return False
        current = running[-1]
        if len(running) > 1 and current.command.startswith("tee"):
            current = running[-2]
        if is_work(current.command):
            return True
        if current.command.startswith(("wait", "tail")):  # these may never end
            return False
        return has_work_after(current.command, self._scripts(current.script))

    def job_statuses(self, orphan_exit_codes: Mapping[int, int]) -> dict[str, JobStatus]:
        """Returns the status of each job that is known to have ended, by its process id.

        `orphan_exit_codes` has the exit codes of the jobs that outlived their shell.
        """
        statuses = {str(pid): JobStatus(code, len(self.trace)) for pid, code in orphan_exit_codes.items()}
        for record in records_of_kind(self.trace, "job"):
            exit_code = int(record.fields[0])
            if exit_code != _NO_SUCH_JOB:
                statuses.setdefault(record.pid, JobStatus(exit_code, record.position))
        return statuses

    def failures(self, orphan_exit_codes: Mapping[int, int]) -> list[dict[str, Any]]:
        """Returns each hidden failure, in the JSON form of the farm's `HiddenFailure`."""
        statuses = self.job_statuses(orphan_exit_codes)
        failures = []
        explained: set[_PythonFailure] = set()  # by the exit code of a step
        for step in self._work:
            exit_code = _exit_code(step, statuses)
            if not exit_code:
                continue
            python_failures = self._python_failures_of(step)
            explained.update(python_failures)
            cause = python_failures[-1] if python_failures else None
            failures += self._describe_failed_step(step, exit_code, cause, statuses)
        for failure in self._python_failures:
            if failure not in explained and failure.error not in STOP_ERRORS:
                failures += self._describe_untraced_failure(failure)
        failures += self._describe_failed_preparation()
        return failures[:_MOST_FAILURES]

    def _has_ended(self, step: ShellStep) -> bool:
        return step.ended < len(self.trace)

    def _python_failures_of(self, step: ShellStep) -> list[_PythonFailure]:
        if step.job:
            return [failure for failure in self._python_failures if failure.pid == step.job]
        # A subshell in a pipeline may start its Python before the pipeline's other commands have their records.
        began = min(other.began for other in self._steps if other.command == step.command and other.ended >= step.began)
        return [failure for failure in self._python_failures if began < failure.position < step.ended]

    def _describe_failed_step(
        self, step: ShellStep, exit_code: int, cause: _PythonFailure | None, statuses: Mapping[str, JobStatus]
    ) -> list[dict[str, Any]]:
        """Describes a step that had a non-zero exit code, unless that is no failure of the work."""
        if exit_code in _STOP_STATUSES or (cause and cause.error in STOP_ERRORS):
            return []
        traceback = cause.traceback if cause else ""
        if step.job:
            is_checked = False
            counts = bool(traceback) or self._job_failure_counts(step, statuses[step.job])
        else:
            is_checked = self._is_checked(step)
            counts = self._foreground_failure_counts(step, is_checked)
        if not counts:
            return []
        return [{"command": step.command, "exit_code": exit_code, "may_be_handled": is_checked, "traceback": traceback}]

    def _foreground_failure_counts(self, step: ShellStep, is_checked: bool) -> bool:
        """Returns whether the failure of a command in the foreground means that the work was not done."""
        is_python = self._ran_python(step)
        has_early_reader = any(reader.startswith(_EARLY_READERS) for reader in step.readers)
        if has_early_reader and (step.status == _UNFLUSHED or not is_python):
            return False
        is_logged = any(reader.startswith("tee") for reader in step.readers)
        if not is_checked and (is_python or is_logged):
            return True
        # If later work went well, another program was an optional step, and a checked failure had a fallback.
        if any(other.began >= step.ended and not other.status for other in self._work):
            return False
        is_optional = is_checked and (not is_python or " -c " in step.command)
        other_work_succeeded = any(other.status == 0 for other in self._foreground_work)
        return not (is_optional and other_work_succeeded)

    def _job_failure_counts(self, step: ShellStep, status: JobStatus) -> bool:
        """Returns whether a job failed by itself. One that is killed, or whose time is up, may exit with any code."""
        if status.exit_code == _TIMED_OUT and step not in self.background_work:
            return False
        # The shell hook records the ended jobs just after the record of a `kill`, and before that command runs.
        meanwhile = [other for other in self._steps if step.began < other.began and other.ended <= status.known_at]
        return not any("kill" in other.command for other in meanwhile)

    def _is_checked(self, step: ShellStep) -> bool:
        """Returns whether the shell acted on the step's failure, or on that of a function that it is in."""
        reads_exit_code = re.search(r"\$\?|PIPESTATUS", step.following)
        if reads_exit_code and not step.following.startswith(("echo", "printf")):
            return True
        commands = (step.command, *step.callers)
        return any(is_written_as_a_check(command, self._scripts(step.script)) for command in commands)

    def _ran_python(self, step: ShellStep) -> bool:
        if any(name.startswith("python") for name in programs(step.command)):
            return True
        jobs = {other.job for other in self._steps}
        return any(step.began < start.position < step.ended and start.pid not in jobs for start in self._python_starts)

    def _describe_untraced_failure(self, failure: _PythonFailure) -> list[dict[str, Any]]:
        """Describes a Python's failure whose exit code no traced shell saw, unless its shell had a fallback."""
        starts = [start for start in self._python_starts if start.pid == failure.pid]
        # A process that was forked has no record of its start.
        is_subprocess = not starts or starts[-1].fields[0] == "python"
        if is_subprocess:
            if not failure.traceback:
                return []
            return [{"traceback": failure.traceback, "may_be_handled": True, "is_subprocess": True}]
        is_checked = is_written_as_a_check(failure.program, self._scripts())
        if is_checked and self._has_successful_fallback(failure):
            return []
        description = {
            "command": f"python {failure.program}",
            "exit_code": failure.exit_code,
            "traceback": failure.traceback,
            "may_be_handled": is_checked,
        }
        return [description]

    def _has_successful_fallback(self, failure: _PythonFailure) -> bool:
        """Returns whether a later Python finished. For a `python -c`, which may be optional, any other will do."""
        finished = {record.pid for record in records_of_kind(self.trace, "finished")}
        others = self._python_starts
        if failure.program != "-c":
            others = [start for start in others if start.position > failure.position]
        return any(start.pid in finished for start in others)

    def _describe_failed_preparation(self) -> list[dict[str, Any]]:
        """Describes the failure that kept all work from starting, as in `cd missing && python run.py`."""
        if self.ran_work:
            return []
        for step in self._steps:
            if step.status and step.command.startswith(("cd ", "source ", ". ")):
                return [{"command": step.command, "exit_code": step.status, "may_be_handled": True}]
        return []

    def _scripts(self, named_by_bash: str = "") -> Iterator[str]:
        """Yields the texts that a command may be written in, the likeliest first."""
        yield from self._read_files([named_by_bash])
        yield self._command
        mentioned = []
        for step in self._steps:
            mentioned += [word for word in step.command.split() if word.endswith(".sh")]
        yield from self._read_files(mentioned)
        yield from read_scripts(self._workdir, (".sh",))

    def _read_files(self, paths: Sequence[str]) -> Iterator[str]:
        for path in dict.fromkeys(paths):
            with suppress(OSError), open(os.path.join(self._workdir, path), errors="replace") as script:
                yield script.read(MOST_SCRIPT_CHARACTERS)


def _python_failures(trace: Sequence[TraceRecord]) -> list[_PythonFailure]:
    failures = []
    for record in records_of_kind(trace, "failed"):
        program, error, exit_code, traceback = record.fields
        if program not in HOUSEKEEPING:
            failures.append(_PythonFailure(record.position, record.pid, program, error, int(exit_code), traceback))
    return failures


def _exit_code(step: ShellStep, job_statuses: Mapping[str, JobStatus]) -> int | None:
    if not step.job:
        return step.status
    if step.job in job_statuses:
        return job_statuses[step.job].exit_code
    return None
