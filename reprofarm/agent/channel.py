"""Sends the agent's records to the farm, where `runners/agent_client.py` reads them.

A record is one line: the job's token, the record's kind, and its data in Base64. The scenario never sees the token, so
nothing that it prints is taken for a record. The kinds are `log`, `file`, `data`, `beat` and `evidence`.
"""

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
    """The agent's output. A thread of its own writes it, so a farm that stops reading does not block the scenario."""

    def __init__(self, token: str, output: BinaryIO) -> None:
        self.last_sent = time.monotonic()
        self._token = token.encode()
        self._output = output
        self._queue: deque[tuple[str, bytes]] = deque()
        self._queue_changed = threading.Condition()
        threading.Thread(target=self._write_forever, daemon=True).start()

    def send(self, kind: str, data: bytes = b"") -> None:
        """Sends a record, and returns once it is written."""
        self._enqueue(kind, data)
        self.drain()

    def send_json(self, kind: str, content: Any) -> None:
        """Sends a record whose data is JSON."""
        self.send(kind, json.dumps(content).encode())

    def send_file(self, name: str, file: BinaryIO, limit: int) -> int:
        """Sends at most `limit` bytes of a file, and returns how many."""
        self.send_json("file", name)
        sent = 0
        while chunk := file.read(min(CHUNK_BYTES, limit - sent)):
            self.send("data", chunk)
            sent += len(chunk)
        return sent

    def send_log(self, data: bytes) -> None:
        """Queues a piece of the log, and returns at once. The queue is bounded, since the log is."""
        for start in range(0, len(data), _LOG_CHUNK_BYTES):
            self._enqueue("log", data[start : start + _LOG_CHUNK_BYTES])

    def drain(self) -> None:
        """Waits until every queued record is written."""
        with self._queue_changed:
            self._queue_changed.wait_for(lambda: not self._queue)

    def _enqueue(self, kind: str, data: bytes) -> None:
        with self._queue_changed:
            self._queue.append((kind, data))
            self._queue_changed.notify_all()

    def _write_forever(self) -> None:
        while True:
            with self._queue_changed:
                self._queue_changed.wait_for(lambda: self._queue)
                kind, data = self._queue[0]
            # The first newline ends any partial line that the scenario wrote to the same output.
            record = b"\n%b %b %b" % (self._token, kind.encode(), binascii.b2a_base64(data))
            try:
                self._output.write(record)
                self._output.flush()
            except OSError:
                os._exit(1)  # the farm is gone
            self.last_sent = time.monotonic()
            with self._queue_changed:
                self._queue.popleft()
                self._queue_changed.notify_all()
