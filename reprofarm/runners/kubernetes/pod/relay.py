"""Joins the standard input and output of an `exec` to the pod's supervisor, until either side ends."""

import os
import select
import socket
import sys
import time
from contextlib import suppress

ADDRESS = "\0reprofarm"
_CHUNK_BYTES = 64 * 1024


def _connect() -> socket.socket:
    """Connects to the supervisor, which may still be starting."""
    supervisor = socket.socket(socket.AF_UNIX)
    for _ in range(600):
        if supervisor.connect_ex(ADDRESS) == 0:
            return supervisor
        time.sleep(0.05)
    sys.exit("the pod's first process does not answer")


def _copy_both_ways(supervisor: socket.socket) -> None:
    while True:
        readable, _, _ = select.select([0, supervisor.fileno()], [], [])
        for source in readable:
            chunk = os.read(source, _CHUNK_BYTES)
            if not chunk:
                return
            if source == 0:
                supervisor.sendall(chunk)
            else:
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()


def main() -> None:
    """Relays until the `exec` or the supervisor closes its end."""
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("reprofarm")
    with suppress(OSError), _connect() as supervisor:
        _copy_both_ways(supervisor)


if __name__ == "__main__":
    main()
