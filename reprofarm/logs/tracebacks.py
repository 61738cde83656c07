"""Reads the Python tracebacks of one process, line by line: frames, quoted source, exceptions and their chains."""

from __future__ import annotations

import re
from typing import NamedTuple

from .lines import LINES_AFTER_HINT, LogLine
from .native import NativeReader, frame_name, is_mention
from .roles import RECOVERY, PartialFailure

# A class whose name ends like this is taken for an exception even without a traceback.
SUFFIXES = ("Error", "Exception", "ExceptionGroup", "KeyboardInterrupt", "OutOfResources")

# The line that names an exception, such as `ValueError: bad shape`.
_CLASS = r"(?:[A-Za-z_]\w{0,80}\.|<locals>\.){0,12}[A-Za-z_]\w{0,80}"
_ERROR_LINE = re.compile(rf"(?P<type>{_CLASS})(?:\({_CLASS}\))?(?: ?[:：] ?(?P<message>.*)|$)", re.ASCII)
_REPR = re.compile(rf"(?P<type>{_CLASS}Error)\((['\"])(?P<message>.*)\2\)$", re.ASCII)
_MARKUP = re.compile(r"(?:#{1,6} +|[-*] +)?(\*\*|`|)")
_INLINE = re.compile(rf"(?<![\w.])(?P<type>{_CLASS}(?:Error|Exception))[:：] ?(?=\S)", re.ASCII)
_INTRODUCES = re.compile(r"(?:[:：\]`，,\u4e00-\u9fff]| -|\b(?:with|got|get|raised|raises|throws|caught|error)) *$")
_COMPOUND = re.compile(r"_?[A-Z]\w*[a-z][A-Z]\w*$|[\w.<>]+\.(?:_?[A-Z]\w*|\w*error|timeout)$")
_LABELS = frozenset(("Note", "Hint", "Warning", "Info", "Loading", "Traceback", "None", "True", "False", "Usage"))
# In source text: a string, or a name that stands by itself and is not being raised or caught.
_SOURCE_TOKEN = re.compile(
    r"\"[^\"]{0,600}\"|'[^']{0,600}'|\b(?:raise|except|from|class) [\w.]{1,200}"
    rf"|(?<![^\s)\]^~])(?P<type>{_CLASS})(?:(?P<colon>[:：])|(?=\s|$))",
    re.ASCII,
)

# The other lines of a traceback, and those around it.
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
_MOST_MESSAGE_LINES = 40
_MOST_UNRELATED_LINES = 20  # after these, a traceback is taken to have been cut off


class _Error(NamedTuple):
    """The class and the first line of an exception."""

    type: str
    message: str


class _OpenTraceback:
    """A traceback that has begun, and whose exception has not come yet."""

    def __init__(self, line: LogLine, role: str, *, has_header: bool, lists_source: bool = False) -> None:
        self.role = role
        self.has_header = has_header
        self.lists_source = lists_source  # pytest prints whole functions
        self.is_warning = False
        self.frames: list[str] = []
        self.last = line  # its header or latest frame
        self.lines_since = 0  # all lines since `last`
        self.unrelated_lines = 0  # those of them that were no part of it


class TracebackReader:
    """Reads the lines of one process.

    It appends each exception to `failures`, and the start and end of each piece of quoted source to `source_spans`.
    The other failures are passed to `native`.
    """

    def __init__(
        self, native: NativeReader, failures: list[PartialFailure], source_spans: list[tuple[int, int]]
    ) -> None:
        self._native = native
        self._failures = failures
        self._source_spans = source_spans
        self._open: _OpenTraceback | None = None
        self._unfinished: PartialFailure | None = None  # the error whose message may go on
        self._latest: PartialFailure | None = None
        self._chained: PartialFailure | None = None  # the error that the next one follows from
        self._previous: LogLine | None = None

    def read(self, line: LogLine) -> None:
        """Reads the process's next line."""
        if self._open and _was_cut_off(self._open, line):
            self._open = None
        if not line.body:
            self._extend_message(line)
            return
        unfinished = self._unfinished
        if self._read_structure(line) or self._read_source(line) or self._read_failure(line):
            # Such a line ends the message before it, though it may have begun a new one.
            if self._unfinished is unfinished:
                self._unfinished = None
        elif not self._extend_message(line):
            self._read_other(line)
        self._previous = line

    def _read_structure(self, line: LogLine) -> bool:
        """Reads a header, a frame, or the sentence that links two errors of a chain. Returns whether it is one."""
        if self._native.read_stack(line) or self._read_frame(line):
            return True
        header = _HEADER.match(line.body)
        if header:
            role = self._role_from_context(line)
            self._open = _OpenTraceback(line, role, has_header=True, lists_source=bool(header.group("pytest")))
            self._open.is_warning = self._is_logged_as_warning(line)
            return True
        link = _LINK.match(line.body)
        if link and self._latest:
            self._chained = self._latest
            self._latest.was_context = bool(link.group(1))
            if _is_pytest_error(self._latest.line):  # pytest gives the next error no header
                self._open = _OpenTraceback(line, "cause", has_header=True, lists_source=True)
        return bool(link)

    def _is_logged_as_warning(self, header: LogLine) -> bool:
        if self._chained:
            return self._chained.is_warning
        if header.level:
            return header.level in ("debug", "warning")
        before = self._previous
        if before is None or before.level == "error":
            return False
        # Without a configured logger, a warning has no prefix, and only its words show that it is one.
        words = before.body[:400]
        return before.level == "warning" or bool(_WARNS.search(words) or RECOVERY.search(words))

    def _role_from_context(self, line: LogLine) -> str:
        """Returns the role of a traceback that begins at this line, by its level and the line before it."""
        before = self._previous
        if line.level in ("debug", "warning") or (before and _IGNORED.match(before.body)):
            return "harmless"
        if line.level == "info":  # supervisors relay a child's output at this level
            return "survived"
        if before and before.level == "warning" and not line.record and _COMPLAINT.search(before.body[:400]):
            return "handled"
        return "cause"

    def _read_frame(self, line: LogLine) -> bool:
        frame = _FRAME.match(line.body) or _OTHER_FRAME.match(line.body)
        if not frame:
            return False
        if self._open is None:
            self._open = _OpenTraceback(line, self._role_from_context(line), has_header=False)
        traceback = self._open
        traceback.frames.append(_name_of_frame(frame))
        traceback.last = line
        traceback.lines_since = 0
        traceback.unrelated_lines = 0
        if frame.re is _FRAME and frame.end() < len(line.body):
            # The newlines were lost, so the frame's source follows on the same line, and perhaps the exception too.
            length, error = _split_source(line.body[frame.end() :])
            source_start = line.start + frame.end()
            self._source_spans.append((source_start, source_start + length))
            traceback.lines_since = 1
            if error:
                self._add_exception(error, line)
        return True

    def _read_source(self, line: LogLine) -> bool:
        is_source = (
            self._is_traceback_source(line) or self._is_warning_source(line) or bool(_SURELY_SOURCE.match(line.body))
        )
        if self._open:
            self._open.lines_since += 1
        if is_source:
            self._source_spans.append((line.start, line.start + len(line.body)))
        return is_source

    def _is_traceback_source(self, line: LogLine) -> bool:
        traceback = self._open
        if not traceback or _is_pytest_error(line):
            return False
        if _DRAWN_SOURCE.match(line.body) or (traceback.lists_source and line.indent >= 3):
            return True
        if not traceback.frames or (line.record and not traceback.last.record):
            return False
        if line.indent > traceback.last.indent + 1:
            return not traceback.unrelated_lines or line.indent == traceback.last.indent + 2
        # With its indentation lost, source is whatever follows a frame and reports no failure.
        follows_frame = line.indent >= traceback.last.indent and not traceback.lines_since
        return follows_frame and not self._error_on(line) and not self._native.recognise(line)

    def _is_warning_source(self, line: LogLine) -> bool:
        before = self._previous
        return bool(before and line.indent == before.indent + 2 and _WARNING.match(before.body))

    def _error_on(self, line: LogLine) -> _Error | None:
        """Returns the exception that the line starts with, given the lines before it."""
        traceback = self._open
        is_pytest_error = _is_pytest_error(line)
        if traceback and is_pytest_error and line.body.startswith("assert "):
            return _Error("AssertionError", line.body)
        if traceback and (traceback.frames or is_pytest_error):
            if line.is_routine and line.level != traceback.last.level:
                return None
            after_frames = not traceback.unrelated_lines or is_pytest_error
            return _error_at_start(line.body, after_frames=after_frames, after_header=traceback.has_header)
        if line.is_routine or self._is_introduced_by_warning(line):
            return None
        return _error_at_start(line.body, after_frames=False, after_header=False)

    def _is_introduced_by_warning(self, line: LogLine) -> bool:
        before = self._previous
        if not before or line.record or not before.body.endswith(":"):
            return False
        return before.level == "warning" or bool(_WARNING.match(before.body))

    def _read_failure(self, line: LogLine) -> bool:
        error = self._error_on(line)
        if not error:
            return self._native.read(line, in_exception=self._message_ends_in_colon())
        self._add_exception(error, line)
        return True

    def _message_ends_in_colon(self) -> bool:
        """Returns whether the latest error's first line ended in a colon, so that the next line is its message."""
        if self._unfinished is None:
            return False
        message = self._unfinished.message
        return len(message) == 1 and message[0].endswith(":")

    def _read_other(self, line: LogLine) -> None:
        if self._open and not self._open.lists_source:
            self._open.unrelated_lines += 1
        error = _error_within(line)
        if error:
            self._failures.append(PartialFailure("exception", error.type, error.message, line, "clue"))

    def _add_exception(self, error: _Error, line: LogLine) -> None:
        # If it is indented and has no traceback, it may be a pasted docstring.
        role = "clue" if line.indent >= 4 else "cause"
        failure = PartialFailure("exception", error.type, error.message, line, role)
        if self._open:
            failure.frames = self._open.frames
            failure.role = self._open.role
            failure.is_warning = self._open.is_warning
            if failure.role == "handled" and failure.frames and failure.frames[0].endswith(_ENTRY_POINTS):
                failure.role = "cause"  # it reached the top, so the warning before it was about something else
        if self._chained:
            self._chained.successor = failure
        self._failures.append(failure)
        self._native.read(line._replace(body=f"{error.type}: {error.message}"), in_exception=True)
        self._open = None
        self._chained = None
        self._unfinished = failure
        self._latest = failure

    def _extend_message(self, line: LogLine) -> bool:
        """Adds the line to the latest error's message if it belongs there, and returns whether it does."""
        failure = self._unfinished
        if not failure or not _continues_message(failure, line):
            self._unfinished = None
            return False
        if line.body:
            failure.message.append(" " * line.indent + line.body)
        else:
            failure.message.append("")
        return True


def _was_cut_off(traceback: _OpenTraceback, line: LogLine) -> bool:
    return traceback.unrelated_lines > _MOST_UNRELATED_LINES or line.number - traceback.last.number > LINES_AFTER_HINT


def _name_of_frame(frame: re.Match[str]) -> str:
    path, *functions = filter(None, frame.groups())
    function = functions[0] if functions else "<module>"
    # Markdown escapes underscores, or turns them into asterisks.
    return frame_name(path, function.replace("\\", "").replace("*", "_"))


def _is_pytest_error(line: LogLine) -> bool:
    return line.prefix.rstrip().endswith("E") and not line.record


def _continues_message(failure: PartialFailure, line: LogLine) -> bool:
    """Returns whether the line is part of the failure's message.

    A message ends at a new record of a logger, at a line that is plainly something else, or at two empty lines.
    """
    if len(failure.message) >= _MOST_MESSAGE_LINES or line.number - failure.line.number > LINES_AFTER_HINT:
        return False
    if line.record and line.record != failure.line.record:
        return False
    if "|" in failure.line.prefix and "|" not in line.prefix:
        return False
    if not line.body:
        return bool(failure.frames) and (len(failure.message) == 1 or bool(failure.message[-1]))
    if failure.message == [""] and not failure.line.body.endswith((":", "：")):
        return False
    return not _NOT_MESSAGE.match(line.body) and bool(failure.frames or not _error_within(line))


def _error_at_start(body: str, *, after_frames: bool, after_header: bool) -> _Error | None:
    """Returns the exception that starts a line.

    An unusual name of a class is accepted only after a traceback's frames, and a single word only if it had a header.
    """
    markup = _MARKUP.match(body)
    if markup and markup.end():
        body = body[markup.end() :].replace(markup.group(1), "", 1)
    match = _ERROR_LINE.match(body)
    if not match:
        return None
    name = match.group("type")
    if _is_exception_name(name) or (after_frames and _could_be_class(name, after_header)):
        return _Error(name, match.group("message") or "")
    return None


def _error_within(line: LogLine) -> _Error | None:
    """Returns an exception that a title, a sentence or an error record reports in its middle."""
    if line.level == "error":
        match = _REPR.match(line.body)
        if match:
            return _Error(match.group("type"), match.group("message"))
    if "Error" not in line.body and "Exception" not in line.body:
        return None
    match = _INLINE.search(line.body)
    if not match or not _is_exception_name(match.group("type")) or is_mention(line, match.start()):
        return None
    before = line.body[max(0, match.start() - 20) : match.start()]
    if line.level != "error" and not _INTRODUCES.search(before):
        return None
    message = line.body[match.end() :]
    if before.endswith("`"):
        message = message.partition("`")[0]
    return _Error(match.group("type"), message)


def _split_source(text: str) -> tuple[int, _Error | None]:
    """Returns where a line of source ends, and the exception after it, in text that has lost its newlines."""
    for token in _SOURCE_TOKEN.finditer(text):
        name, colon = token.group("type", "colon")
        if name and (_is_exception_name(name) or (colon and _could_be_class(name, after_header=False))):
            message = text[token.end() :].strip() if colon else ""
            return token.start(), _Error(name, message)
    return len(text), None


def _is_exception_name(name: str) -> bool:
    return name.endswith(SUFFIXES) and name != "Error" and name.rpartition(".")[2].lstrip("_")[:1].isupper()


def _could_be_class(name: str, after_header: bool) -> bool:
    if name.endswith("Warning"):
        return after_header and name != "Warning"
    if _COMPOUND.match(name):
        return True
    return after_header and name[0].isupper() and not name.isupper() and name not in _LABELS
