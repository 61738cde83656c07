"""Reads the failures that are not Python exceptions: signals, GPU faults, watchdogs and native aborts."""

from __future__ import annotations

import re

from .finding import PartialFailure
from .forms import ADVICE, FORMS, Form, fatal_signal
from .lines import Line

_LONGEST_LINE = 4000
_DEEPEST_STACK = 100
_NEARBY = 12  # lines between a fault and the stack that belongs to it
_STACK_HEADER = re.compile(r"(Current thread 0x|Stack \(most recent call first|Thread 0x)")
_STACK_FRAME = re.compile(r'File "([^"]{1,400})", line (?:\d+|\?+) in (\S+)')
_THROWN = re.compile(r"instance of '([^']{1,200})'")
_WHAT = re.compile(r"what\(\): *")
_OPEN_QUOTE = re.compile(r"[=:(\[{,] ?(?:'[^']*|\"[^\"]*)$")


def is_mention(line: Line, position: int) -> bool:
    """Whether the text at `position` is talked about, in a warning, advice or a quoted value, rather than reported."""
    lead = line.body[max(0, position - 200) : position]
    return line.is_routine or bool(ADVICE.search(lead[-80:]) or _OPEN_QUOTE.search(lead))


class NativeReader:
    def __init__(self, text: str, findings: list[PartialFailure]) -> None:
        self.hints = {hint for hint in {form.hint for form in FORMS} if hint in text}
        self._forms = [(form, re.compile(form.pattern)) for form in FORMS if form.hint in self.hints]
        self._findings = findings
        self._recent: list[PartialFailure] = []  # those that a stack dump would describe
        self._last_seen = 0  # the line of the latest of them, or of their dump
        self._in_stack = False

    def read_stack(self, line: Line) -> bool:
        """Takes a line of a faulthandler dump, whose frames come innermost first."""
        header = _STACK_HEADER.match(line.body)
        frame = _STACK_FRAME.match(line.body)
        if not header and not frame:
            return False
        if line.number - self._last_seen > _NEARBY:
            self._recent = []
        self._last_seen = line.number
        if header:
            self._begin_stack(is_current=header.group(1) != "Thread 0x")
        elif frame and self._in_stack:
            for finding in self._recent:
                if len(finding.frames) < _DEEPEST_STACK:
                    finding.frames.insert(0, frame_name(frame.group(1), frame.group(2)))
        return True

    def _begin_stack(self, is_current: bool) -> None:
        """A crash is described by the current thread, and a hang by the main one, which comes last."""
        hung = bool(self._recent) and self._recent[-1].kind == "hang"
        if hung:
            self._recent = self._recent[-1:]
            self._recent[0].frames = []
        else:
            self._recent = [finding for finding in self._recent if not finding.frames]
        self._in_stack = hung or is_current

    def read(self, line: Line, in_exception: bool = False) -> bool:
        """Takes a line if it reports a failure. A Python exception that carries a GPU error stays an exception."""
        what = _WHAT.match(line.body)
        if what:
            return self._explain_throw(line._replace(body=line.body[what.end() :]))
        finding = self.recognise(line, in_exception)
        if finding:
            self._findings.append(finding)
            near = [each for each in self._recent[-3:] if line.number - each.line.number <= _NEARBY and not each.frames]
            self._recent, self._last_seen, self._in_stack = [*near, finding], line.number, False
        return bool(finding)

    def recognise(self, line: Line, only_signals: bool = False) -> PartialFailure | None:
        if line.is_routine:
            return None
        for form, pattern in self._forms:
            if form.hint not in line.body or (only_signals and form.kind != "signal"):
                continue
            place = line.body.find(form.hint)
            match = pattern.search(line.body, max(0, place - _LONGEST_LINE), place + _LONGEST_LINE)
            if match and not is_mention(line, match.start()):
                type = form.type or fatal_signal(next(group for group in match.groups() if group))
                if type:
                    return PartialFailure(form.kind, type, _message(form, line.body, match.start()), line, form.role)
        return None

    def _explain_throw(self, line: Line) -> bool:
        """`what():` gives the message, and so the kind, of the C++ exception that was announced before it."""
        thrown = next((each for each in reversed(self._recent) if each.type == "C++ exception"), None)
        if not thrown:
            thrown = PartialFailure("other", "C++ exception", "", line)
            self._findings.append(thrown)
        name = _THROWN.search(thrown.message[0])
        known = self.recognise(line)
        if known:
            thrown.kind, thrown.type, thrown.message = known.kind, known.type, known.message
        else:
            thrown.type, thrown.message = name.group(1) if name else thrown.type, [line.body[:_LONGEST_LINE]]
        return True


def frame_name(path: str, function: str) -> str:
    return path.replace("\\_", "_").replace("\\", "/").rpartition("/")[2] + ":" + function


def _message(form: Form, body: str, start: int) -> str:
    """A death is told by its whole line, which says who died."""
    start = 0 if form.kind == "signal" and start < 200 else start
    return body[start : start + _LONGEST_LINE]
