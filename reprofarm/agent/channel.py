"""The agent's side of the connection to the farm."""

from __future__ import annotations

import binascii
import json
import os
import threading
import time
from collections import deque
from typing import Any, BinaryIO

CHUNK_BYTES = 256 * 1024
# A pipe takes 4096 bytes in one piece, so a scenario that writes to the container's own output cannot split a record.
_LOG_CHUNK_BYTES = 2880


class Channel:
    """Records are written by a thread of their own, so that a farm that stops reading does not hold up the scenario."""

    def __init__(self, token: str, output: BinaryIO) -> None:
        self._token, self._output = token.encode(), output
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._changed = threading.Condition()
        self.last_sent = time.monotonic()
        threading.Thread(target=self._write_all, daemon=True).start()

    def send(self, kind: str, data: bytes = b"") -> None:
        """Returns once the record, and all before it, are written."""
        self._add(kind, data)
        self.drain()

    def send_log(self, data: bytes) -> None:
        """Returns at once. What waits is bounded, since the log is."""
        for start in range(0, len(data), _LOG_CHUNK_BYTES):
            self._add("log", data[start : start + _LOG_CHUNK_BYTES])

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting)

    def _add(self, kind: str, data: bytes) -> None:
        with self._changed:
            self._waiting.append((kind, data))
            self._changed.notify_all()

    def _write_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                kind, data = self._waiting[0]
            try:
                self._output.write(b" ".join((b"\n" + self._token, kind.encode(), binascii.b2a_base64(data))))
                self._output.flush()
            except OSError:
                os._exit(1)  # the farm is gone
            self.last_sent = time.monotonic()
            with self._changed:
                self._waiting.popleft()
                self._changed.notify_all()

    def send_json(self, kind: str, content: Any) -> None:
        self.send(kind, json.dumps(content).encode())

    def send_file(self, name: str, file: BinaryIO, limit: int) -> int:
        """Sends at most `limit` bytes, and returns how many."""
        self.send_json("file", name)
        sent = 0
        while chunk := file.read(min(CHUNK_BYTES, limit - sent)):
            self.send("data", chunk)
            sent += len(chunk)
        return sent
