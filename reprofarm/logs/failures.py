"""Finds the failures in a log, and picks the one that caused the rest."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

from .lines import plain, read_lines, undecorated
from .native import NativeReader
from .roles import PartialFailure, RecoveryDetector, class_name, settle_roles
from .tracebacks import SUFFIXES, TracebackReader

# Only the lines near one of these, or near the hint of a `Form`, are parsed.
PYTHON_HINTS = (*SUFFIXES, "Traceback", "File ", "Warning: ", "raise ", "assert ", "warn(", "___ ", "what():")
_LONGEST_MESSAGE = 8000
# `set -x` shows the text that a script searches its own log for.
_ECHOED_SEARCH = re.compile(r"^\++ (?:[ef]?grep|rg|awk|sed) .*", re.MULTILINE)
_QUOTED_KEY = re.compile(r"(?:\[address=[^\]]*\] )?'[^'\n]*'(?=\s)")


class LoggedFailure(NamedTuple):
    """One failure that a log reports."""

    kind: str  # "exception", "signal", "gpu-fault", "hang" or "other"
    type: str
    message: str  # its first paragraph, as logged
    line: int = 0  # from 1
    frames: tuple[str, ...] = ()  # "file.py:function", innermost last
    role: str = "cause"  # one of ROLES, or "harmless"
    detail: str = ""  # the paragraphs after the first
    is_warning: bool = False  # its traceback was logged as a warning, or just after one

    @property
    def fingerprint(self) -> str:
        """A name for this failure that is the same in every run."""
        from .fingerprint import fingerprint  # it loads OpenSSL, which the agent needs only for a very long log

        return fingerprint(self.kind, self.type, self.message, self.frames)


# From the likeliest root cause to the least likely.
ROLES = (
    "cause",
    "clue",  # reported in passing, with nothing to show that the program died of it
    "survived",  # its process went on working
    "wrapper",  # says only that something else failed
    "handled",
)


class Scan(NamedTuple):
    """What was read from a log."""

    failures: list[LoggedFailure]
    output: str  # the plain text with quoted source left out; lines keep their numbers


def find_failures(text: str) -> list[LoggedFailure]:
    """Returns every failure, in the order of the log."""
    return scan(text).failures


def root_cause(failures: Sequence[LoggedFailure]) -> LoggedFailure | None:
    """Returns the failure that most likely caused the others.

    That is the first one of the likeliest role. Among errors that the program survived or handled, it is the last.
    """
    for role in ROLES:
        candidates = [failure for failure in failures if failure.role == role]
        if not candidates:
            continue
        if role in ("survived", "handled"):
            return _with_frames(candidates[-1], failures)
        return _with_frames(candidates[0], failures)
    return None


def scan(text: str) -> Scan:
    """Returns a log's failures, and its text without the source code that tracebacks and warnings quote."""
    text = plain(text)
    partials, source_spans = _read(text)
    settle_roles(partials)
    output = _without_spans(text, source_spans)
    if "+ " in output:
        output = _ECHOED_SEARCH.sub("", output)
    return Scan([_finish(partial) for partial in partials], output)


def _read(text: str) -> tuple[list[PartialFailure], list[tuple[int, int]]]:
    """Returns the failures, and the start and end of each piece of quoted source."""
    failures: list[PartialFailure] = []
    source_spans: list[tuple[int, int]] = []
    native = NativeReader(text, failures)
    hints = native.hints | {hint for hint in PYTHON_HINTS if hint in text}
    # The lines of several processes may be interleaved, so each has its own reader and detector.
    readers: dict[str, TracebackReader] = {}
    detectors: dict[str, RecoveryDetector] = {}
    for line in read_lines(text, hints):
        if line.writer not in readers:
            readers[line.writer] = TracebackReader(native, failures, source_spans)
        failures_before = len(failures)
        spans_before = len(source_spans)
        readers[line.writer].read(line)
        is_source = len(source_spans) > spans_before
        if len(failures) > failures_before and failures[failures_before].kind == "exception":
            detectors[line.writer] = RecoveryDetector(failures[failures_before])
        elif line.body and not is_source and line.writer in detectors:
            detectors[line.writer].read(line)
    return failures, source_spans


def _finish(partial: PartialFailure) -> LoggedFailure:
    """Returns the finished failure."""
    whole_message = "\n".join(partial.message).strip()[:_LONGEST_MESSAGE]
    message, _, detail = whole_message.partition("\n\n")
    if partial.type == "KeyError":
        # Its message is one quoted key, so anything more is unrelated text that came after it.
        key = _QUOTED_KEY.match(message)
        if key:
            message = key.group()
            detail = ""
    return LoggedFailure(
        kind=partial.kind,
        type=partial.type,
        message=message,
        line=partial.line.number,
        frames=tuple(partial.frames),
        role=partial.role,
        detail=detail,
        is_warning=partial.is_warning,
    )


def _without_spans(text: str, spans: Sequence[tuple[int, int]]) -> str:
    kept = []
    position = 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return "".join(kept) + text[position:]


def _with_frames(failure: LoggedFailure, failures: Sequence[LoggedFailure]) -> LoggedFailure:
    """Returns the report of the same failure that has a stack, if there is one.

    A title or a summary line often names a failure before its traceback does.
    """
    if failure.frames:
        return failure
    opening = ""
    if failure.kind != "signal":
        opening = undecorated(failure.message).partition("\n")[0][:20]
    for other in failures:
        if other.frames and class_name(other.type) == class_name(failure.type) and opening in other.message:
            return other
    return failure
