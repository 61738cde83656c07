"""A failure while it is being read: later lines can still add to its message, its frames or its role."""

from __future__ import annotations

from .lines import Line


class PartialFailure:
    def __init__(self, kind: str, type: str, message: str, line: Line, role: str = "cause") -> None:
        self.kind = kind
        self.type = type
        self.message = [message]
        self.line = line
        self.role = role
        self.is_warning = False  # it was logged as a warning
        self.frames: list[str] = []
        self.successor: PartialFailure | None = None  # the next error of its chain
        self.was_context = False  # the successor was raised while handling it, not from it
