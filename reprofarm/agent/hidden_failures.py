"""Finds the failures that a command's exit code does not show, and the work that it left in the background."""

from __future__ import annotations

import os
import re
import signal
from typing import Any, Mapping, Sequence

from . import WORKDIR
from .commands import is_work, programs, starts_a_shell
from .shell_steps import Step, shell_steps
from .surroundings import read_scripts
from .tracing import Record

_MOST_FAILURES = 20
# These are how a program is told to stop, or that its reader has had enough.
_STOP_ERRORS = ("KeyboardInterrupt", "BrokenPipeError", "SystemExit")
_STOP_STATUSES = tuple(128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM))
_NO_SUCH_JOB = 127


class History:
    """What one command of the scenario did, as its trace tells it."""

    def __init__(self, command: str, trace: Sequence[Record]) -> None:
        self.trace = trace
        self._command = command
        # A single command is not traced, and is then the only step.
        self._steps = shell_steps(trace) or [Step(command, -1, len(trace))]
        self._work = [step for step in self._steps if is_work(step.command)]
        self._foreground = [step for step in self._work if not step.job]
        self._uncaught = [record for record in trace if record.kind == "uncaught"]

    @property
    def ran_work(self) -> bool:
        """Whether it ran anything but housekeeping."""
        return bool(self._work) or any(record.kind == "python" for record in self.trace)

    @property
    def background_work(self) -> list[Step]:
        """The jobs that are the work itself. A job that other work followed is only that work's helper."""
        last_began = max((step.began for step in self._foreground), default=-1)
        return [step for step in self._work if step.job and step.began > last_began]

    @property
    def helpers(self) -> list[int]:
        """The process ids of the other jobs."""
        work = {step.job for step in self.background_work}
        return [int(step.job) for step in self._steps if step.job.isdigit() and step.job not in work]

    @property
    def has_finished_work(self) -> bool:
        """Whether some work was seen to come to its end."""
        if any(not starts_a_shell(step.command) for step in self._foreground):
            return True
        is_traced = any(record.kind == "command" for record in self.trace)
        return not is_traced and any(record.kind == "finished" for record in self.trace)

    def job_statuses(self, adopted: Mapping[int, int]) -> dict[str, int]:
        """Returns the known exit codes of jobs. `adopted` has those of the jobs that outlived their shell."""
        statuses = {str(pid): status for pid, status in adopted.items()}
        for record in self.trace:
            if record.kind == "job" and int(record.fields[0]) != _NO_SUCH_JOB:
                statuses.setdefault(record.pid, int(record.fields[0]))
        return statuses

    def failures(self, adopted: Mapping[int, int]) -> list[dict[str, Any]]:
        """Returns each hidden failure, in the form of `HiddenFailure`."""
        statuses = self.job_statuses(adopted)
        explained: set[int] = set()
        found = []
        for step in self._work:
            status = statuses.get(step.job) if step.job else step.status
            if not status:
                continue
            errors = self._errors_of(step)
            explained.update(error.position for error in errors)
            error = errors[-1] if errors else None
            if self._counts(step, status, error):
                traceback = error.fields[1] if error else ""
                failure = {"command": step.command, "exit_code": status, "traceback": traceback}
                found.append({**failure, "may_be_handled": step.is_checked})
        for error in self._uncaught:
            if error.position not in explained and error.fields[0] not in _STOP_ERRORS:
                found += self._loose_failure(error)
        return found[:_MOST_FAILURES]

    def _errors_of(self, step: Step) -> list[Record]:
        if step.job:
            return [error for error in self._uncaught if error.pid == step.job]
        return [error for error in self._uncaught if step.began < error.position < step.ended]

    def _counts(self, step: Step, status: int, error: Record | None) -> bool:
        """Whether a step's failure means that the work was not done."""
        if status in _STOP_STATUSES or (error and error.fields[0] in _STOP_ERRORS):
            return False
        if step.is_piped_to_head and not error:
            return False
        if step.job:
            later = (name for other in self._steps if other.began > step.began for name in programs(other.command))
            return not any("kill" in name for name in later)
        if not step.is_checked and self._ran_python(step):
            return True
        # Another program may be an optional step, and a checked failure has a fallback, if work went well afterwards.
        if any(other.began > step.began and not other.status for other in self._work):
            return False
        is_optional = step.is_checked and not self._ran_python(step)
        return not (is_optional and any(other.status == 0 for other in self._foreground))

    def _ran_python(self, step: Step) -> bool:
        if any(name.startswith("python") for name in programs(step.command)):
            return True
        return any(record.kind == "python" for record in self.trace[step.began + 1 : step.ended])

    def _loose_failure(self, error: Record) -> list[dict[str, Any]]:
        """Describes an uncaught error whose exit code was not traced, unless its shell plainly had a fallback."""
        starts = [record for record in self.trace[: error.position] if record.kind == "python"]
        start = next((record for record in reversed(starts) if record.pid == error.pid), None)
        if start is None or start.fields[0] == "python":  # a process that was forked has no record of its start
            return [{"traceback": error.fields[1], "may_be_handled": True, "is_subprocess": True}]
        later_pythons = {record.pid for record in self.trace[error.position :] if record.kind == "python"}
        was_followed = any(record.kind == "finished" and record.pid in later_pythons for record in self.trace)
        if was_followed and self._is_written_as_a_condition(os.path.basename(start.fields[1])):
            return []
        return [{"traceback": error.fields[1], "may_be_handled": False}]

    def _is_written_as_a_condition(self, script: str) -> bool:
        """Whether a line has the script after `if` or before `||`. Functions, subshells and `sh` are not traced."""
        name = rf"(?<![\w.-]){re.escape(script)}(?![\w.])"
        condition = re.compile(rf"\b(?:if|elif|until|while) [^;\n]*{name}|{name}[^\n]*\|\|")
        return any(condition.search(text) for text in (self._command, *read_scripts(WORKDIR, (".sh",))))
