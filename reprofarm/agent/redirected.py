"""Copies into the log what a launch sends to log files, as in `nohup vllm serve ... > server.log 2>&1 &`."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Sequence

from .tracing import Record

_MOST_BYTES = 64 * 2**20  # of each file, each time; the end is what counts
# Standard output by itself often goes to a file of data.
_NAMED_AS_A_LOG = r"(?:^|[._-])(?:log|out)(?:\.txt|\.\d+)?$|^log[._-]"


class RedirectedOutput:
    def __init__(self, log: int) -> None:
        self._log = log
        self._copied: dict[str, int] = {}  # path -> offset

    def find_in_trace(self, trace: Sequence[Record], *, only_the_last: bool) -> None:
        """Notes the log files of the Pythons that a shell started, unless the launch printed them itself."""
        outputs = [record for record in trace if record.kind == "output"]
        if only_the_last:
            last = [record.pid for record in trace if record.kind == "python" and record.fields[0] == "shell"][-1:]
            outputs = [record for record in outputs if record.pid in last]
        printing = [record.fields[-1] for record in trace if record.kind == "command"]
        printed = {os.path.basename(word) for each in printing if each.startswith("cat ") for word in each.split()}
        for record in outputs:
            descriptor, path, size = record.fields
            if _is_a_log(path, descriptor) and os.path.basename(path) not in printed:
                self._copied.setdefault(path, int(size))

    def find_in_processes(self, pids: Sequence[int]) -> None:
        """Notes the log files of running programs of any kind."""
        for pid in pids:
            for descriptor in "12":
                with suppress(OSError):
                    path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    if _is_a_log(path, descriptor):
                        # A file that is appended to may begin with the output of someone else's run.
                        self._copied.setdefault(path, os.path.getsize(path) if _appends(pid, descriptor) else 0)

    def copy(self) -> None:
        """Writes what is new in each file to the log."""
        for path, offset in self._copied.items():
            with suppress(OSError), open(path, "rb") as file, open(self._log, "wb", closefd=False) as log:
                file.seek(max(offset, os.path.getsize(path) - _MOST_BYTES))
                if text := file.read(_MOST_BYTES):
                    log.write(text if text.endswith(b"\n") else text + b"\n")
                self._copied[path] = file.tell()


def _is_a_log(path: str, descriptor: str) -> bool:
    is_file = os.path.isabs(path) and os.path.isfile(path)
    return is_file and (descriptor == "2" or bool(re.search(_NAMED_AS_A_LOG, os.path.basename(path))))


def _appends(pid: int, descriptor: str) -> bool:
    with open(f"/proc/{pid}/fdinfo/{descriptor}") as lines:
        return any(line.startswith("flags:") and int(line.split()[1], 8) & os.O_APPEND for line in lines)
