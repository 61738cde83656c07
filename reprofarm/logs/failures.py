"""Finds the failures in a log, and picks the one that caused the rest."""

from __future__ import annotations

import re
from typing import NamedTuple, Sequence

from .finding import PartialFailure
from .fingerprint import fingerprint, undecorated
from .heads import SUFFIXES
from .lines import plain, read_lines
from .native import NativeReader
from .roles import Aftermath, class_name, settle_roles
from .tracebacks import TracebackReader

PYTHON_HINTS = (*SUFFIXES, "Traceback", "File ", "Warning: ", "raise ", "assert ", "warn(", "___ ", "what():")
_LONGEST_MESSAGE = 8000
# `set -x` shows the text that a script searches its own log for.
_ECHOED_SEARCH = re.compile(r"^\++ (?:[ef]?grep|rg|awk|sed) .*", re.MULTILINE)
_KEY = re.compile(r"(?:\[address=[^\]]*\] )?'[^'\n]*'(?=\s)")


class Failure(NamedTuple):
    kind: str  # "exception", "signal", "gpu-fault", "hang" or "other"
    type: str
    message: str  # its first paragraph, as logged
    fingerprint: str
    line: int = 0  # from 1
    frames: tuple[str, ...] = ()  # "file.py:function", innermost last
    role: str = "cause"  # one of ROLES, or "harmless"
    detail: str = ""  # the paragraphs after the first
    is_warning: bool = False  # its traceback was logged as a warning, or just after one


# From the likeliest root cause to the least likely.
ROLES = (
    "cause",
    "clue",  # reported in passing, with nothing to show that the program died of it
    "survived",  # its process went on working
    "wrapper",  # says only that something else failed
    "handled",
)


class Scan(NamedTuple):
    failures: list[Failure]
    output: str  # the plain text with quoted source left out; lines keep their numbers


def find_failures(text: str) -> list[Failure]:
    """Every failure, in the order of the log."""
    return scan(text).failures


def root_cause(failures: Sequence[Failure]) -> Failure | None:
    """The first failure of the likeliest role; of those that the program lived through, the last."""
    for role in ROLES:
        candidates = [failure for failure in failures if failure.role == role]
        if candidates:
            return _fullest(candidates[-1 if role in ("survived", "handled") else 0], failures)
    return None


def scan(text: str) -> Scan:
    text = plain(text)
    findings, quoted = _read(text)
    settle_roles(findings)
    fingerprints: dict[tuple[str, str, tuple[str, ...]], str] = {}
    output = _without(text, quoted)
    if "+ " in output:
        output = _ECHOED_SEARCH.sub("", output)
    return Scan([_finish(finding, fingerprints) for finding in findings], output)


def _read(text: str) -> tuple[list[PartialFailure], list[tuple[int, int]]]:
    findings: list[PartialFailure] = []
    quoted: list[tuple[int, int]] = []
    native = NativeReader(text, findings)
    readers: dict[str, TracebackReader] = {}
    aftermaths: dict[str, Aftermath] = {}
    for line in read_lines(text, native.hints | {hint for hint in PYTHON_HINTS if hint in text}):
        if line.writer not in readers:
            readers[line.writer] = TracebackReader(native, findings, quoted)
        found, sources = len(findings), len(quoted)
        readers[line.writer].read(line)
        if len(findings) > found and findings[found].kind == "exception":
            aftermaths[line.writer] = Aftermath(findings[found])
        elif line.body and len(quoted) == sources and line.writer in aftermaths:
            aftermaths[line.writer].read(line)
    return findings, quoted


def _finish(finding: PartialFailure, fingerprints: dict[tuple[str, str, tuple[str, ...]], str]) -> Failure:
    message, _, detail = "\n".join(finding.message).strip()[:_LONGEST_MESSAGE].partition("\n\n")
    key = _KEY.match(message) if finding.type == "KeyError" else None
    if key:  # its message is one quoted key, so anything more is the text that came after it
        message, detail = key.group(), ""
    frames = tuple(finding.frames)
    identity = (finding.type, message, frames)
    if identity not in fingerprints:  # a flood repeats one error
        fingerprints[identity] = fingerprint(finding.kind, *identity)
    return Failure(
        finding.kind,
        finding.type,
        message,
        fingerprints[identity],
        finding.line.number,
        frames,
        finding.role,
        detail,
        finding.is_warning,
    )


def _without(text: str, spans: Sequence[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return "".join(kept) + text[position:]


def _fullest(failure: Failure, failures: Sequence[Failure]) -> Failure:
    """A title or a summary line often tells a failure before its traceback does."""
    if failure.frames:
        return failure
    opening = "" if failure.kind == "signal" else undecorated(failure.message).partition("\n")[0][:20]
    for other in failures:
        if other.frames and class_name(other.type) == class_name(failure.type) and opening in other.message:
            return other
    return failure
