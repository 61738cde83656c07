"""Reads the Python tracebacks of one process, line by line: frames, quoted source, exceptions and their chains."""

from __future__ import annotations

import re

from .finding import PartialFailure
from .heads import Head, head_of, head_within, split_source
from .lines import ATTENTION, Line
from .native import NativeReader, frame_name
from .roles import RECOVERY

_HEADER = re.compile(
    r"(?:Exception Group |[╭┌─ ]+|\w+ +)?Traceback \(most recent call last\)|(?P<pytest>_{3,} .+ _{3,}$)"
)
_FRAME = re.compile(r"File [\"“]([^\"”]{1,400})[\"”], line \d+(?:, in ([\w<>.*\\]{1,200}))?")
_OTHER_FRAME = re.compile(
    r"│ (\S{1,400}):\d+ in (\S+)"  # rich
    r"|(\S{1,400}\.py):\d+: in (\S+)$"  # pytest
    r"|File (\S{1,400}):\d+, in ([\w.<>]+)"  # IPython
)
_DRAWN_SOURCE = re.compile(r"[│╰└]|-+> ?\d+ ")
_SURELY_SOURCE = re.compile(r"raise [\w.]+(?:\(|$)|assert .{1,400}, f?[\"']|warnings\.warn\(")
_WARNING = re.compile(r"\S{1,400}:\d+: \w*Warning: ")
_LINK = re.compile(r"(During handling of the above exception)|The above exception was the direct cause")
_IGNORED = re.compile(r"Exception ignored |Error in atexit|--- Logging error ---")
_COMPLAINT = re.compile(r"(?i)fail|error|exception|could not|cannot|unable")
_WARNS = re.compile(r"(?i)warn|警告")
_ENTRY_POINTS = (":<module>", ":_run_module_as_main", ":_bootstrap")
_NOT_MESSAGE = re.compile(
    r"```|\"{3}$|#{1,6} |</?\w+>|\$ |[^\s@]{1,80}@\S{1,200}[:#$] ?|[-=+_]{5}|\+-|Process \S+:$"
    r"|Exception (?:in|ignored) |frame #\d|Exception raised from |.{0,200}\d%\|"
    r"|.{1,400}:\d+: \w*(?:Warning: |Error$)"
)
_MESSAGE_LINES = 40
_STRAY_LINES = 20


class Traceback:
    """One that has begun, and whose exception has not come yet."""

    def __init__(self, line: Line, headed: bool, role: str, lists_source: bool = False) -> None:
        self.headed = headed
        self.role = role
        self.lists_source = lists_source  # pytest prints whole functions
        self.is_warning = False
        self.frames: list[str] = []
        self.last = line  # its header or latest frame
        self.lines_since = 0
        self.strays = 0  # lines since then that were not its own


class TracebackReader:
    def __init__(self, native: NativeReader, findings: list[PartialFailure], quoted: list[tuple[int, int]]) -> None:
        self._native = native
        self._findings = findings
        self._quoted = quoted
        self._open: Traceback | None = None
        self._growing: PartialFailure | None = None  # the error whose message may go on
        self._latest: PartialFailure | None = None
        self._chained: PartialFailure | None = None  # the error that the next one follows from
        self._previous: Line | None = None

    def read(self, line: Line) -> None:
        if self._open and (self._open.strays > _STRAY_LINES or line.number - self._open.last.number > ATTENTION):
            self._open = None
        if not line.body:
            self._grow(line)
            return
        growing = self._growing
        if self._read_structure(line) or self._read_source(line) or self._read_failure(line):
            self._growing = None if self._growing is growing else self._growing
        elif not self._grow(line):
            self._read_other(line)
        self._previous = line

    def _read_structure(self, line: Line) -> bool:
        if self._native.read_stack(line) or self._read_frame(line):
            return True
        header = _HEADER.match(line.body)
        if header:
            self._open = Traceback(line, True, self._role_from_context(line), bool(header.group("pytest")))
            self._open.is_warning = self._is_logged_as_warning(line)
            return True
        link = _LINK.match(line.body)
        if link and self._latest:
            self._chained, self._latest.was_context = self._latest, bool(link.group(1))
            if _is_pytest_error(self._latest.line):  # which gives the next error no header
                self._open = Traceback(line, True, "cause", lists_source=True)
        return bool(link)

    def _is_logged_as_warning(self, header: Line) -> bool:
        if self._chained:
            return self._chained.is_warning
        if header.level:
            return header.level in ("debug", "warning")
        before = self._previous
        if before is None or before.level == "error":
            return False
        # Without a configured logger, a warning has no prefix, and only its words tell.
        words = before.body[:400]
        return before.level == "warning" or bool(_WARNS.search(words) or RECOVERY.search(words))

    def _role_from_context(self, line: Line) -> str:
        before = self._previous
        if line.level in ("debug", "warning") or (before and _IGNORED.match(before.body)):
            return "harmless"
        if line.level == "info":  # supervisors relay a child's output at this level
            return "survived"
        warned = before and before.level == "warning" and not line.record and _COMPLAINT.search(before.body[:400])
        return "handled" if warned else "cause"

    def _read_frame(self, line: Line) -> bool:
        frame = _FRAME.match(line.body) or _OTHER_FRAME.match(line.body)
        if not frame:
            return False
        path, function, *_ = [*(group for group in frame.groups() if group), "<module>"]
        traceback = self._open = self._open or Traceback(line, False, self._role_from_context(line))
        traceback.frames.append(frame_name(path, function.replace("\\", "").replace("*", "_")))
        traceback.last, traceback.lines_since, traceback.strays = line, 0, 0
        if frame.re is _FRAME and frame.end() < len(line.body):
            length, head = split_source(line.body[frame.end() :])
            self._quoted.append((line.start + frame.end(), line.start + frame.end() + length))
            traceback.lines_since = 1
            if head:
                self._raise(head, line)
        return True

    def _read_source(self, line: Line) -> bool:
        quoted = self._is_traceback_source(line) or self._is_warning_source(line) or _SURELY_SOURCE.match(line.body)
        if self._open:
            self._open.lines_since += 1
        if quoted:
            self._quoted.append((line.start, line.start + len(line.body)))
        return bool(quoted)

    def _is_traceback_source(self, line: Line) -> bool:
        traceback = self._open
        if not traceback or _is_pytest_error(line):
            return False
        if _DRAWN_SOURCE.match(line.body) or (traceback.lists_source and line.indent >= 3):
            return True
        if not traceback.frames or bool(line.record) > bool(traceback.last.record):
            return False
        if line.indent > traceback.last.indent + 1:
            return not traceback.strays or line.indent == traceback.last.indent + 2
        # With its indentation lost, source is whatever follows a frame and reports nothing.
        flat = line.indent >= traceback.last.indent and not traceback.lines_since
        return flat and not self._head(line) and not self._native.recognise(line)

    def _is_warning_source(self, line: Line) -> bool:
        before = self._previous
        return bool(before and line.indent == before.indent + 2 and _WARNING.match(before.body))

    def _head(self, line: Line) -> Head | None:
        traceback = self._open
        if _is_pytest_error(line) and line.body.startswith("assert ") and traceback:
            return Head("AssertionError", line.body)
        if traceback and (traceback.frames or _is_pytest_error(line)):
            if line.is_routine and line.level != traceback.last.level:
                return None
            return head_of(line.body, not traceback.strays or _is_pytest_error(line), traceback.headed)
        return None if line.is_routine or self._is_announced_by_warning(line) else head_of(line.body)

    def _is_announced_by_warning(self, line: Line) -> bool:
        before = self._previous
        if not before or line.record or not before.body.endswith(":"):
            return False
        return before.level == "warning" or bool(_WARNING.match(before.body))

    def _read_failure(self, line: Line) -> bool:
        head = self._head(line)
        if not head:
            return self._native.read(line, self._carries_on(line))
        self._raise(head, line)
        return True

    def _carries_on(self, line: Line) -> bool:
        """Whether the line is what the error before it announced, with a colon."""
        return bool(self._growing and len(self._growing.message) == 1 and self._growing.message[0].endswith(":"))

    def _read_other(self, line: Line) -> None:
        if self._open and not self._open.lists_source:
            self._open.strays += 1
        head = head_within(line)
        if head:
            self._findings.append(PartialFailure("exception", head.type, head.message, line, "clue"))

    def _raise(self, head: Head, line: Line) -> None:
        # Indented and without a traceback, it may as well be a pasted docstring.
        finding = PartialFailure("exception", head.type, head.message, line, "clue" if line.indent >= 4 else "cause")
        if self._open:
            finding.frames, finding.role = self._open.frames, self._open.role
            finding.is_warning = self._open.is_warning
            if finding.role == "handled" and finding.frames and finding.frames[0].endswith(_ENTRY_POINTS):
                finding.role = "cause"  # it reached the top, so the warning before it was about something else
        if self._chained:
            self._chained.successor = finding
        self._findings.append(finding)
        self._native.read(line._replace(body=f"{head.type}: {head.message}"), in_exception=True)
        self._open = self._chained = None
        self._growing = self._latest = finding

    def _grow(self, line: Line) -> bool:
        finding = self._growing
        if finding and _continues(finding, line):
            finding.message.append(" " * line.indent + line.body if line.body else "")
            return True
        self._growing = None
        return False


def _is_pytest_error(line: Line) -> bool:
    return line.prefix.rstrip().endswith("E") and not line.record


def _continues(finding: PartialFailure, line: Line) -> bool:
    """A message goes on until a new record, something that is plainly not a message, or a gap."""
    if len(finding.message) >= _MESSAGE_LINES or line.number - finding.line.number > ATTENTION:
        return False
    if line.record and line.record != finding.line.record:
        return False
    if "|" in finding.line.prefix and "|" not in line.prefix:
        return False
    if not line.body:
        return bool(finding.frames) and (len(finding.message) == 1 or bool(finding.message[-1]))
    if finding.message == [""] and not finding.line.body.endswith((":", "：")):
        return False
    return not _NOT_MESSAGE.match(line.body) and bool(finding.frames or not head_within(line))
