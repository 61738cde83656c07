"""Joins sandboxed commands to their relay: the farm accepts the connections that they make on their loopback."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reprofarm.environment.relay.routes import USUAL_PORT, Relay
from reprofarm.sandbox.launcher import Listener, Sandbox
from reprofarm.scenario.schema import Network


class RelayLink:
    """Close it."""

    def __init__(self, relay: Relay, sandbox: Sandbox) -> None:
        self.relay = relay
        self.network: Network = "open" if relay.is_granted or not sandbox.is_confined else "none"
        self._on_the_host: socket.socket | None = None
        if self.network == "open":
            self._on_the_host = socket.create_server(("127.0.0.1", 0))
            port = self._on_the_host.getsockname()[1]
            relay.find_port = lambda: port
            threading.Thread(target=self._accept, args=(self._on_the_host,), daemon=True).start()

    def close(self) -> None:
        if self._on_the_host:
            _stop(self._on_the_host)
        self.relay.sources.upstream.close()

    @contextmanager
    def listening(self) -> Iterator[Listener | None]:
        """For one command. In a network of its own, it opens the relay's port and hands the socket out to us."""
        if self._on_the_host:
            yield None
            return
        ours, theirs = socket.socketpair()
        received: list[socket.socket] = []
        server = threading.Thread(target=self._receive_and_accept, args=(ours, received), daemon=True)
        server.start()
        with ours, theirs:
            try:
                yield Listener(USUAL_PORT, theirs.fileno())
            finally:
                ours.shutdown(socket.SHUT_RDWR)
                while server.is_alive():
                    for listener in received:
                        _stop(listener)
                    server.join(0.05)

    def _receive_and_accept(self, channel: socket.socket, received: list[socket.socket]) -> None:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 1, socket.MSG_CMSG_CLOEXEC)
        for descriptor in descriptors:
            received.append(socket.socket(fileno=descriptor))
            self._accept(received[0])

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):  # until it is shut down
            while True:
                connection = listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.relay.serve(connection)


def _stop(listener: socket.socket) -> None:
    with suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)
