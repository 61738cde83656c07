"""The one family of expected errors. Each carries the exit code of the task that meets it."""

from pathlib import Path


class FarmError(Exception):
    """Base of every error that reprofarm reports without a traceback."""

    exit_code = 3


class BadInput(FarmError):
    """A file or an argument is wrong, and the user can mend it."""

    exit_code = 2

    def __init__(self, problem: str, *, file: Path | None = None, line: int | None = None) -> None:
        self.problem, self.file, self.line = problem, file, line
        place = "" if file is None else f"{file}: " if line is None else f"{file}:{line}: "
        super().__init__(place + problem)


class Blocked(FarmError):
    """The setup cannot run here. The message says what would unblock it."""


class FarmFault(FarmError):
    """The farm, a runner or the index failed. It says nothing about the software under test."""

    node: str | None = None  # of a cluster, where the fault is that one's


class IndexFault(FarmFault):
    """An index, a mirror or a pin's server failed, or could not be reached."""
