"""The one family of expected errors. Each carries the exit code of the task that meets it."""

from __future__ import annotations

from pathlib import Path


class FarmError(Exception):
    """An error that reprofarm reports without a traceback.

    `reason` says what went wrong, and `hint` says what the user can do about it.
    `output` is what a failed command printed. `problem` is all three, as one message.
    """

    exit_code = 3

    def __init__(self, problem: str = "", *, hint: str | None = None, output: str = "") -> None:
        self.reason = problem
        self.hint = hint
        self.output = output
        self.problem = _with_hint(problem, hint)
        if output:
            self.problem += f"\n{output}"
        super().__init__(self.problem)


class BadInput(FarmError):
    """A file or an argument is wrong, and the user can correct it."""

    exit_code = 2

    def __init__(
        self,
        problem: str,
        *,
        file: Path | None = None,
        line: int | None = None,
        hint: str | None = None,
        output: str = "",
    ) -> None:
        super().__init__(problem, hint=hint, output=output)
        self.file = file
        self.line = line
        if file is not None:
            place = str(file)
            if line is not None:
                place += f":{line}"
            self.args = (f"{place}: {self.problem}",)

    def at(self, file: Path | None, line: int | None = None) -> BadInput:
        """Returns the same error, placed in a file."""
        return BadInput(self.reason, file=file, line=line, hint=self.hint, output=self.output)


class Blocked(FarmError):
    """The setup cannot run here. The hint says what would unblock it."""


class FarmFault(FarmError):
    """The farm, a runner or the index failed. It says nothing about the software under test."""

    node: str | None = None  # the machine of a cluster that is at fault, if one is


class IndexFault(FarmFault):
    """An index, a mirror or a pin's server failed, or could not be reached."""


class NodeFault(FarmFault):
    """One machine of a cluster failed. Another may still be able to run the job."""

    def __init__(self, problem: str, *, node: str, hint: str | None = None, output: str = "") -> None:
        super().__init__(problem, hint=hint, output=output)
        self.node = node


def _with_hint(reason: str, hint: str | None) -> str:
    """Joins a hint on as a sentence of its own if it starts with a capital, and otherwise after a semicolon."""
    if not hint:
        return reason
    if hint[0].isupper():
        return f"{reason.rstrip('.')}. {hint}"
    return f"{reason}; {hint}"
