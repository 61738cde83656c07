"""Connects a build container to its relay, over the standard input and output of its main process."""

import socket
import threading

from reprofarm.containers.container import STDOUT, Container
from reprofarm.environment.relay.routes import USUAL_PORT, Relay
from reprofarm.environment.scripts import script
from reprofarm.environment.scripts.tunnel import PORT, Tunnel, frames_in
from reprofarm.errors import FarmFault
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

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
    """Returns the container's main command, which listens for the build and exits when the farm disconnects."""
    # On a network that it shares, the usual port may be taken, and 0 asks for any free one.
    port = USUAL_PORT if network in ("none", "bridge") else 0
    if python:
        return [python, "-I", "-S", "-B", "-c", script("tunnel"), str(port)]
    return ["/bin/sh", "-c", _WITH_ANY_PYTHON, "sh", script("tunnel"), str(port)]


class ContainerLink:
    """Passes each connection that is made in a container to the relay, until the container's output ends."""

    def __init__(self, container: Container, relay: Relay) -> None:
        self._container = container
        self._relay = relay
        self._port: int | None = None
        self._started_or_ended = threading.Event()
        relay.find_port = self._await_port
        threading.Thread(target=self._serve, daemon=True).start()

    def _await_port(self) -> int:
        self._started_or_ended.wait(_START_SECONDS)
        if self._port is None:
            raise NoListener("the build container's Python did not start, so the build cannot reach the index")
        return self._port

    def _serve(self) -> None:
        frames = frames_in(data for stream, data in self._container.output() if stream == STDOUT)
        try:
            kind, port, _ = next(frames)
            if kind == PORT:
                logger.debug("the build container reaches the relay on its port %d", port)
                self._port = port
            self._started_or_ended.set()
            Tunnel(self._container.send).receive(frames, self._connect)
        except (OSError, ValueError, StopIteration) as error:
            logger.debug("the build container's connection to the relay ended: %r", error)
        finally:
            self._started_or_ended.set()

    def _connect(self) -> socket.socket:
        """Returns a new connection to the relay."""
        tunnel_end, relay_end = socket.socketpair()
        self._relay.serve(relay_end)
        return tunnel_end
