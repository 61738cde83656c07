"""Copies into the log what a server writes to files, as after `nohup vllm serve ... > server.log 2>&1 &`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Sequence

_MOST_BYTES = 64 * 2**20  # of each file, each time; the end is what counts


class RedirectedOutput:
    def __init__(self, log: int) -> None:
        self._log = log
        self._copied: dict[str, int] = {}  # path -> offset

    def find(self, pids: Sequence[int]) -> None:
        """Notes the ordinary files that these processes have as standard output or error."""
        for pid in pids:
            for descriptor in (1, 2):
                with suppress(OSError):
                    path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    if path not in self._copied and os.path.isabs(path) and os.path.isfile(path):
                        # A file that is appended to may begin with the output of someone else's run.
                        self._copied[path] = os.path.getsize(path) if _appends(pid, descriptor) else 0

    def copy(self) -> None:
        """Writes what is new in each file to the log."""
        for path, offset in self._copied.items():
            with suppress(OSError), open(path, "rb") as file, open(self._log, "wb", closefd=False) as log:
                file.seek(max(offset, os.path.getsize(path) - _MOST_BYTES))
                log.write(file.read(_MOST_BYTES))
                self._copied[path] = file.tell()


def _appends(pid: int, descriptor: int) -> bool:
    with open(f"/proc/{pid}/fdinfo/{descriptor}") as lines:
        return any(line.startswith("flags:") and int(line.split()[1], 8) & os.O_APPEND for line in lines)
