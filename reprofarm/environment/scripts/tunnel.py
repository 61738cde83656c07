"""Carries many connections over one pair of streams, between a container without a network and the farm.

In the container this file is the main program. It listens on loopback, reports the port, and sends and receives frames
on its standard output and input. The farm runs the same class at the other end.
"""

from __future__ import annotations

import os
import queue
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

# The kinds of frame. TAKEN acknowledges one DATA frame.
PORT, OPEN, DATA, TAKEN, END, RESET = range(6)
HEADER = struct.Struct("!BII")  # the kind of frame, the connection's number, and the length of the data
CHUNK_BYTES = 2**18
WINDOW = 8  # unacknowledged chunks on one connection, so that a slow reader does not hold up the others
MAX_CONNECTIONS = 512


def frames_in(chunks: Iterable[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yields the kind, the connection's number and the data of each frame. Stops at anything that is not a frame."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= HEADER.size:
            kind, number, length = HEADER.unpack_from(pending)
            if kind > RESET or length > CHUNK_BYTES:
                return
            end = HEADER.size + length
            if len(pending) < end:
                break
            yield kind, number, bytes(memoryview(pending)[HEADER.size : end])
            del pending[:end]


class _Connection:
    def __init__(self, local: socket.socket) -> None:
        self.local = local
        self.received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.window = threading.Semaphore(WINDOW)

    def abort(self) -> None:
        """Shuts the socket down, and wakes both of the connection's threads."""
        with suppress(OSError):
            self.local.shutdown(socket.SHUT_RDWR)
        self.received.put(b"")
        for _ in range(WINDOW):
            self.window.release()


class Tunnel:
    """One end of the tunnel. `write` sends bytes to the other end."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._write_lock = threading.Lock()
        self._connections: dict[int, _Connection] = {}

    def send(self, kind: int, number: int, data: bytes = b"") -> None:
        """Sends one frame. Any thread may call it."""
        with self._write_lock:
            self._write(HEADER.pack(kind, number, len(data)) + data)

    def carry(self, number: int, local: socket.socket, *, is_new: bool = False) -> None:
        """Joins a socket at this end to the connection with this number. With `is_new`, the other end opens it too."""
        connection = _Connection(local)
        self._connections[number] = connection
        if is_new:
            self.send(OPEN, number)
        threading.Thread(target=self._carry, args=(number, connection), daemon=True).start()

    def receive(self, frames: Iterable[tuple[int, int, bytes]], connect: Callable[[], socket.socket] | None) -> None:
        """Handles frames until the other end is gone or overruns the window.

        `connect` returns the local socket for each connection that the other end opens. Without it, they are refused.
        """
        try:
            for kind, number, data in frames:
                connection = self._connections.get(number)
                if connection is None:
                    if kind == OPEN and connect and len(self._connections) < MAX_CONNECTIONS:
                        self.carry(number, connect())
                    elif kind == OPEN:
                        self.send(RESET, number)
                elif connection.received.qsize() > WINDOW + 1:
                    return
                elif kind in (DATA, END):
                    connection.received.put(data)
                elif kind == TAKEN:
                    connection.window.release()
                elif kind == RESET:
                    connection.abort()
        finally:
            for open_connection in list(self._connections.values()):
                open_connection.abort()

    def _carry(self, number: int, connection: _Connection) -> None:
        sender = threading.Thread(target=self._send_all, args=(number, connection), daemon=True)
        sender.start()
        try:
            for data in iter(connection.received.get, b""):
                connection.local.sendall(data)
                self.send(TAKEN, number)
            connection.local.shutdown(socket.SHUT_WR)
        except OSError:
            with suppress(OSError):
                self.send(RESET, number)
            connection.abort()
        sender.join()
        connection.local.close()
        del self._connections[number]

    def _send_all(self, number: int, connection: _Connection) -> None:
        with suppress(OSError):
            while True:
                connection.window.acquire()
                data = connection.local.recv(CHUNK_BYTES)
                if not data:
                    break
                self.send(DATA, number, data)
        with suppress(OSError):
            self.send(END, number)


def _write_out(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _accept(listener: socket.socket, tunnel: Tunnel) -> None:
    number = 0
    while True:
        number += 1
        caller = listener.accept()[0]
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tunnel.carry(number, caller, is_new=True)


def main() -> None:
    """Listens on the port in the first argument, or on any if that is 0, until standard input ends."""
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=MAX_CONNECTIONS)
    tunnel = Tunnel(_write_out)
    tunnel.send(PORT, listener.getsockname()[1])
    threading.Thread(target=_accept, args=(listener, tunnel), daemon=True).start()
    chunks = iter(lambda: os.read(0, CHUNK_BYTES), b"")
    tunnel.receive(frames_in(chunks), None)
    os._exit(0)


if __name__ == "__main__":
    main()
