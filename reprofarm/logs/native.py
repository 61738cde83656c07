"""Reads the failures that are not Python exceptions: signals, GPU faults, watchdogs and native aborts."""

from __future__ import annotations

import re

from .forms import ADVICE, FORMS, Form, fatal_signal
from .lines import LogLine
from .roles import PartialFailure

_LONGEST_LINE = 4000
_DEEPEST_STACK = 100
_NEARBY = 12  # lines between a fault and the stack that belongs to it
_STACK_HEADER = re.compile(r"(Current thread 0x|Stack \(most recent call first|Thread 0x)")
_STACK_FRAME = re.compile(r'File "([^"]{1,400})", line (?:\d+|\?+) in (\S+)')
_THROWN = re.compile(r"instance of '([^']{1,200})'")
_WHAT = re.compile(r"what\(\): *")
_OPEN_QUOTE = re.compile(r"[=:(\[{,] ?(?:'[^']*|\"[^\"]*)$")


def is_mention(line: LogLine, position: int) -> bool:
    """Returns whether the text at `position` is only mentioned, in a warning, advice or a quoted value."""
    before = line.body[max(0, position - 200) : position]
    return line.is_routine or bool(ADVICE.search(before[-80:]) or _OPEN_QUOTE.search(before))


def frame_name(path: str, function: str) -> str:
    """Returns a stack frame as `file.py:function`."""
    path = path.replace("\\_", "_").replace("\\", "/")
    return path.rpartition("/")[2] + ":" + function


class NativeReader:
    """Recognises the failures of `FORMS` line by line, and appends them to `failures`."""

    def __init__(self, text: str, failures: list[PartialFailure]) -> None:
        all_hints = {form.hint for form in FORMS}
        self.hints = {hint for hint in all_hints if hint in text}
        self._forms = [(form, re.compile(form.pattern)) for form in FORMS if form.hint in self.hints]
        self._failures = failures
        self._recent: list[PartialFailure] = []  # those that a stack dump would describe
        self._last_line = 0  # the line of the latest of them, or of their dump
        self._in_stack = False

    def read(self, line: LogLine, in_exception: bool = False) -> bool:
        """Records the failure that the line reports, and returns whether there is one.

        In the message of a Python exception only a signal counts, so that one with a GPU error stays an exception.
        """
        what = _WHAT.match(line.body)
        if what:
            self._read_what(line._replace(body=line.body[what.end() :]))
            return True
        failure = self.recognise(line, only_signals=in_exception)
        if not failure:
            return False
        self._failures.append(failure)
        nearby = [earlier for earlier in self._recent[-3:] if line.number - earlier.line.number <= _NEARBY]
        self._recent = [earlier for earlier in nearby if not earlier.frames]
        self._recent.append(failure)
        self._last_line = line.number
        self._in_stack = False
        return True

    def recognise(self, line: LogLine, only_signals: bool = False) -> PartialFailure | None:
        """Returns the failure that the line reports, without recording it."""
        if line.is_routine:
            return None
        for form, pattern in self._forms:
            if form.hint not in line.body or (only_signals and form.kind != "signal"):
                continue
            position = line.body.find(form.hint)
            match = pattern.search(line.body, max(0, position - _LONGEST_LINE), position + _LONGEST_LINE)
            if not match or is_mention(line, match.start()):
                continue
            type = form.type or _signal_in(match)
            if type:
                return PartialFailure(form.kind, type, _message(form, line.body, match.start()), line, form.role)
        return None

    def read_stack(self, line: LogLine) -> bool:
        """Reads a line of a faulthandler dump, and returns whether it is one. Its frames come innermost first."""
        header = _STACK_HEADER.match(line.body)
        frame = _STACK_FRAME.match(line.body)
        if not header and not frame:
            return False
        if line.number - self._last_line > _NEARBY:
            self._recent = []
        self._last_line = line.number
        if header:
            self._begin_stack(is_current=header.group(1) != "Thread 0x")
        elif frame and self._in_stack:
            for failure in self._recent:
                if len(failure.frames) < _DEEPEST_STACK:
                    failure.frames.insert(0, frame_name(frame.group(1), frame.group(2)))
        return True

    def _begin_stack(self, is_current: bool) -> None:
        """Begins one thread's stack. A crash gets the current thread's, and a hang the main one's, which comes last."""
        is_hang = bool(self._recent) and self._recent[-1].kind == "hang"
        if is_hang:
            self._recent = self._recent[-1:]
            self._recent[0].frames = []
        else:
            self._recent = [failure for failure in self._recent if not failure.frames]
        self._in_stack = is_hang or is_current

    def _read_what(self, line: LogLine) -> None:
        """Reads the text after `what():`, which is the message of the C++ exception that was reported before it."""
        exceptions = [failure for failure in self._recent if failure.type == "C++ exception"]
        if exceptions:
            thrown = exceptions[-1]
        else:
            thrown = PartialFailure("other", "C++ exception", "", line)
            self._failures.append(thrown)
        known = self.recognise(line)
        if known:
            thrown.kind = known.kind
            thrown.type = known.type
            thrown.message = known.message
            return
        name = _THROWN.search(thrown.message[0])
        if name:
            thrown.type = name.group(1)
        thrown.message = [line.body[:_LONGEST_LINE]]


def _signal_in(match: re.Match[str]) -> str | None:
    """Returns the fatal signal that a signal's form captured."""
    spellings = [group for group in match.groups() if group]
    return fatal_signal(spellings[0])


def _message(form: Form, body: str, start: int) -> str:
    """Returns a failure's message. A signal's is its whole line, which says what process died."""
    if form.kind == "signal" and start < 200:
        start = 0
    return body[start : start + _LONGEST_LINE]
