"""Reads the scenario's output: forwards it, watches it for the bug, and keeps a flood within bounds."""

from __future__ import annotations

import codecs
import os
import select
import threading
import time
from typing import TYPE_CHECKING, Any, Mapping

from .channel import Channel
from .flood import TAIL_BYTES, BoundedLog

if TYPE_CHECKING:
    from .sightings import Sightings

WINDOW_BYTES = 512 * 1024  # kept on each side of a sighting in the part that is dropped
AFTER_STOP_BYTES = 2**20
_QUIET_SECONDS = 0.1
# The watchers take longer to load than a short run takes, and only a long run or a long log needs them.
_UNWATCHED_SECONDS, _UNWATCHED_CHARACTERS = 0.5, 65536


class Log:
    """Both output streams of all the scenario's processes, as one pipe."""

    def __init__(self, bug: Mapping[str, Any], channel: Channel, healthy: Mapping[str, Any] | None = None) -> None:
        self.bug_seen = threading.Event()
        self.health_seen = False
        self.problem: str | None = None  # why the log can no longer be watched
        self._channel = channel
        self._reader, self.writer = os.pipe()
        self._kept = BoundedLog(channel.send_log, bug["metric"]["regex"] if "metric" in bug else None)
        self.is_watched = any(key in bug for key in ("exception", "message", "log", "regex"))
        self._conditions = (bug, healthy or {})
        self._is_watching = self.is_watched or bool(healthy)
        self._sightings: Sightings | None = None
        self._unwatched, self._watch_by = "", time.monotonic() + _UNWATCHED_SECONDS
        if any("regex" in each for each in self._conditions):  # its helper must start while there is room for a process
            self._load_watchers()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._closed = False
        self._lock = threading.Lock()
        threading.Thread(target=self._pump, daemon=True).start()

    @property
    def dropped(self) -> int:
        return self._kept.dropped

    def mark(self) -> int:
        """The log's length, such that all that has been written so far lies before it."""
        with self._lock:
            self._take_all()
            if self._kept.is_flooded:
                self._kept.release(WINDOW_BYTES, WINDOW_BYTES)
            return self._kept.sent

    def flush(self) -> int:
        """Sends all that has been written so far, and returns the log's length. Little is kept of what follows."""
        with self._lock:
            return self._flush()

    def close(self) -> None:
        with self._lock:
            self._flush()
            self._closed = True
        self._channel.drain()

    def _flush(self) -> int:
        self._is_watching = False  # the rest fits into the tail
        self._take_all()
        self._kept.release(TAIL_BYTES, AFTER_STOP_BYTES)
        return self._kept.sent

    def _take_all(self) -> None:
        for _ in range(32):  # more than a pipe holds; a flood would never end
            if not self._take():
                break

    def _pump(self) -> None:
        while True:
            has_output = select.select([self._reader], [], [], _QUIET_SECONDS)[0]
            with self._lock:
                if self._closed:
                    return
                if has_output:
                    self._take()
                else:
                    self._watch("")

    def _take(self) -> bool:
        if not select.select([self._reader], [], [], 0)[0]:
            return False
        chunk = os.read(self._reader, 65536)
        self._kept.add(chunk)
        if self._is_watching and (text := self._decode(chunk)):
            self._watch(text)
        return True

    def _watch(self, text: str) -> None:
        if not self._is_watching:
            return
        if self._sightings is None:
            self._unwatched += text
            if time.monotonic() < self._watch_by and len(self._unwatched) < _UNWATCHED_CHARACTERS:
                return
            text, self._unwatched = self._unwatched, ""
        sightings = self._sightings or self._load_watchers()
        if sightings.feed(text) and self._kept.is_flooded:
            self._kept.release(WINDOW_BYTES, WINDOW_BYTES)
        self.problem = sightings.problem
        self.health_seen = sightings.shows_health
        if self.is_watched and sightings.shows_bug:
            self.bug_seen.set()

    def _load_watchers(self) -> Sightings:
        from .sightings import Sightings

        self._sightings = Sightings(*self._conditions)
        return self._sightings
