"""Runs a scenario's own regexes, within a limit of processor time.

A search that backtracks without end holds the interpreter's lock, and only the main thread could be interrupted.
So the searches run in helper processes, which a timer ends.
"""

from __future__ import annotations

import atexit
import marshal
import re
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

BASE_SECONDS = 2.0
SECONDS_PER_MIB = 1.0

_HELPER = """
import marshal, re, signal, sys
try:
    with open("/proc/self/comm", "w") as name:  # launch scripts often begin with `pkill python`
        name.write("reprofarm")
except OSError:
    pass
while True:
    pattern, text, wants_all, seconds = marshal.load(sys.stdin.buffer)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    matches = re.finditer(pattern, text, re.MULTILINE)
    if wants_all:
        answer = [each[min(1, each.re.groups)] or "" for each in matches]
    else:
        answer = next((each.start() for each in matches), None)
    signal.setitimer(signal.ITIMER_PROF, 0)
    marshal.dump(answer, sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""
# A regex up to and including the bracket that opens its first capturing group.
_TO_FIRST_GROUP = re.compile(
    r"(?:\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\((?=\?(?!P<))|[^(\\\[])*\((?!\?(?!P<))(?:\?P<\w+>)?", re.DOTALL
)
_OR_NOT_FINITE = r"(?<![A-Za-z])[-+]?(?i:nan|inf(?:inity)?)(?![A-Za-z])|"
_idle: list[subprocess.Popen[bytes]] = []


class SearchFailed(Exception):
    """The regex gave no answer, so nothing is known of its condition."""


def occurs(pattern: str, text: str) -> bool:
    return first_position(pattern, text) is not None


def first_position(pattern: str, text: str) -> int | None:
    position: int | None = _ask(pattern, text, wants_all=False)
    return position


def captures(pattern: str, text: str) -> list[str]:
    """Returns the first group of each match. It may also be `nan` or `inf`, which `([0-9.]+)` would pass over."""
    opening = _TO_FIRST_GROUP.match(pattern)
    widened = pattern[: opening.end()] + _OR_NOT_FINITE + pattern[opening.end() :] if opening else pattern
    return list(_ask(widened, text, wants_all=True))


def stand_by() -> None:
    """Starts a helper now, since a scenario may later use up all processes."""
    _idle.append(_start())


def _ask(pattern: str, text: str, wants_all: bool) -> Any:
    seconds = BASE_SECONDS + SECONDS_PER_MIB * len(text) / 2**20
    question = marshal.dumps((pattern, text, wants_all, seconds))
    written = pattern.replace(_OR_NOT_FINITE, "")[:80]
    while True:
        helper, is_new = _take()
        assert helper.stdin and helper.stdout
        with suppress(EOFError, BrokenPipeError):
            helper.stdin.write(question)
            helper.stdin.flush()
            answer = marshal.load(helper.stdout)
            _idle.append(helper)
            return answer
        if _end(helper) == -signal.SIGPROF:
            raise SearchFailed(
                f"the regex '{written}' took over the limit of {seconds:.0f} s of processor time on this log; "
                "simplify it: a repeat inside a repeat, such as (a+)+, or several .* can take for ever"
            )
        if is_new:
            raise SearchFailed(f"the search for the regex '{written}' was killed, perhaps for lack of memory")


def _take() -> tuple[subprocess.Popen[bytes], bool]:
    try:
        return _idle.pop(), False
    except IndexError:
        return _start(), True


def _start() -> subprocess.Popen[bytes]:
    """In a session of its own, away from Ctrl-C. It ends when its input closes."""
    command, pipe = [sys.executable, "-I", "-S", "-c", _HELPER], subprocess.PIPE
    try:
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        raise SearchFailed(f"no process could be started to search for a regex: {error.strerror}") from None


def _end(helper: subprocess.Popen[bytes]) -> int:
    helper.communicate()
    return helper.returncode


@atexit.register
def _end_all() -> None:
    while _idle:
        helper = _idle.pop()
        helper.kill()
        _end(helper)
