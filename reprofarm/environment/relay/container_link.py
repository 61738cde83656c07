"""Joins a container to its relay, over the standard input and output of its main process."""

import socket
import threading
from contextlib import suppress

from reprofarm.containers.container import STDOUT, Container
from reprofarm.environment.inventory import script
from reprofarm.environment.relay.routes import USUAL_PORT, Relay
from reprofarm.environment.scripts.tunnel import PORT, Tunnel, frames_in
from reprofarm.errors import FarmFault

_START_SECONDS = 120
# Without `site`, so that no installed package's start-up code runs or prints.
_WITH_ANY_PYTHON = """
for name in python python3; do
    "$name" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 8))' >/dev/null 2>&1 &&
        exec "$name" -I -S -B -c "$1" "$2"
done
"""


class NoListener(FarmFault):
    """The container ended before it listened for its build, as one without Python does."""


def listening_command(python: str | None, network: str) -> list[str]:
    """The container's main process, which also ends it when the farm hangs up."""
    port = str(USUAL_PORT if network in ("none", "bridge") else 0)
    if python:
        return [python, "-I", "-S", "-B", "-c", script("tunnel"), port]
    return ["/bin/sh", "-c", _WITH_ANY_PYTHON, "sh", script("tunnel"), port]


class ContainerLink:
    """Lasts as long as the container's stream."""

    def __init__(self, container: Container, relay: Relay) -> None:
        self._container, self._relay = container, relay
        self._port: int | None = None
        self._has_spoken = threading.Event()
        relay.find_port = self._await_port
        threading.Thread(target=self._serve, daemon=True).start()

    def _await_port(self) -> int:
        self._has_spoken.wait(_START_SECONDS)
        if self._port is None:
            raise NoListener("the build container's Python did not start, so the build cannot reach the index")
        return self._port

    def _serve(self) -> None:
        frames = frames_in(data for stream, data in self._container.output() if stream == STDOUT)
        try:
            with suppress(OSError, ValueError, StopIteration):  # the container is gone
                kind, port, _ = next(frames)
                self._port = port if kind == PORT else None
                self._has_spoken.set()
                Tunnel(self._container.send).receive(frames, self._connect)
        finally:
            self._has_spoken.set()

    def _connect(self) -> socket.socket:
        ours, relays = socket.socketpair()
        self._relay.serve(relays)
        return ours
