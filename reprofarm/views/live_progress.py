"""Progress on standard error: a live line on a terminal, and occasional plain lines in a CI log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from reprofarm.progress import Progress
from reprofarm.verbose import ERASE_LINE, is_live_terminal
from reprofarm.views.terminal import duration, plain

_SHORTEST_REPORTED_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
_FIRST_LOG_LINE_SECONDS = 2.0
_LOG_LINE_SECONDS = 15
_WRAPPING_OFF = "\x1b[?7l"
_WRAPPING_ON = "\x1b[?7h"


class LiveProgress(Progress):
    """Shows the current step, with its time so far and its latest detail."""

    def __init__(self) -> None:
        self._is_live = is_live_terminal()
        self._detail = ""
        self._write_lock = threading.Lock()

    def note(self, text: str) -> None:
        """Prints a line that stays."""
        self._write(plain(text) + "\n")

    def detail(self, text: str) -> None:
        """Sets the text that is shown beside the current step."""
        self._detail = text

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Shows a step while it lasts. One that took a second or more leaves a line with its duration."""
        began = time.monotonic()
        done = threading.Event()
        self._detail = ""
        redraw = self._redraw_until if self._is_live else self._log_until
        ticker = threading.Thread(target=redraw, args=(done, title, began), daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
            self._write("")
        seconds = time.monotonic() - began
        if seconds >= _SHORTEST_REPORTED_SECONDS:
            self.note(f"{title}: {duration(seconds)}")

    def _redraw_until(self, done: threading.Event, title: str, began: float) -> None:
        while not done.wait(_REDRAW_SECONDS):
            # Without wrapping, one erase always clears the line.
            self._write(_WRAPPING_OFF + self._status_line(title, began) + _WRAPPING_ON)

    def _log_until(self, done: threading.Event, title: str, began: float) -> None:
        pause = _FIRST_LOG_LINE_SECONDS
        while not done.wait(pause):
            self._write(self._status_line(title, began)[:200] + "\n")
            pause = _LOG_LINE_SECONDS

    def _status_line(self, title: str, began: float) -> str:
        line = plain(f"{title} ... {duration(time.monotonic() - began)}  {self._detail}")
        return " ".join(line.split())

    def _write(self, text: str) -> None:
        if self._is_live:
            text = ERASE_LINE + text
        with self._write_lock:
            sys.stderr.write(text)
            sys.stderr.flush()
