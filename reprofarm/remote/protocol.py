"""Carries calls, heartbeats and any number of socket connections over one pair of pipes. Runs on Python 3.6 or later.

A frame is the line `reprofarm-frame KIND NUMBER LENGTH`, then LENGTH bytes, then a newline. The number identifies a
call or a stream. The last newline is there because srun holds output back until a line ends. Anything between frames
is skipped, since a login script or a Slurm TaskProlog may print too.

Each stream has its own flow control, and the thread that reads frames never waits for a socket. So a stream whose
reader is slow delays neither the other streams, nor the calls, nor the heartbeat.
"""

import queue
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

HELLO = "hello"  # the helper has started; JSON that describes its machine
HEARTBEAT = "heartbeat"  # sent by either end when it has had nothing else to send
GOODBYE = "goodbye"  # the helper has ended
CALL = "call"  # JSON: the target, the method and the arguments
ANSWER = "answer"  # JSON: {"result": ...}, or {"error": ..., "hint": ..., "traceback": ...}
OPEN = "open"  # asks for a new stream to the Docker engine
REFUSED = "refused"  # the helper could not connect to the engine; the reason
DATA = "data"  # a chunk of a stream
ACK = "ack"  # a chunk was passed on, so one more may be sent
EOF = "eof"  # the sender has no more data for this stream
STOP = "stop"  # the sender's socket takes no more data

MARK = "reprofarm-frame"
HEARTBEAT_SECONDS = 2
_HEADER = re.compile(MARK.encode() + rb" ([a-z]+) (\d{1,20}) (\d{1,10})\n")
_CHUNK_BYTES = 2**18
_WINDOW_CHUNKS = 16  # how many chunks of one stream may be sent and not yet acknowledged


class _Stream:
    """One end of a relayed connection."""

    def __init__(self, local_socket: socket.socket) -> None:
        self.socket = local_socket
        self.incoming: queue.Queue[bytes] = queue.Queue()  # an empty chunk is the end
        self.window = threading.Semaphore(_WINDOW_CHUNKS)
        self.is_aborted = False

    def abort(self) -> None:
        self.is_aborted = True
        shut_down(self.socket, socket.SHUT_RDWR)
        self.incoming.put(b"")
        self.window.release()


class Multiplexer:
    """One end of the protocol. Its methods may be called from any thread."""

    def __init__(self, reader: "IO[bytes]", writer: "IO[bytes]", preamble: bytes = b"") -> None:
        """Starts to write: first `preamble`, as it is, and then frames."""
        self._reader = reader
        self._writer = writer
        self._streams: dict[int, _Stream] = {}
        self._outgoing: queue.Queue[bytes | None] = queue.Queue()  # None closes the writer
        self._outgoing.put(preamble)
        threading.Thread(target=self._write_frames, daemon=True).start()

    def send(self, kind: str, number: int = 0, payload: bytes = b"") -> None:
        """Queues a frame. It never waits, and Ctrl-C cannot leave a frame half written."""
        self._outgoing.put(_frame(kind, number, payload))

    def receive(self) -> "Iterator[tuple[str, int, bytes]]":
        """Yields the kind, number and payload of every frame, until the other end is gone.

        The frames of streams are also passed to their sockets.
        """
        for line in self._reader:
            header = _HEADER.search(line)
            if header is None:
                continue
            kind = header.group(1).decode()
            number = int(header.group(2))
            length = int(header.group(3))
            payload = self._reader.read(length)
            if kind == GOODBYE or self._reader.read(1) != b"\n":
                return
            yield kind, number, payload
            self._pass_to_stream(kind, number, payload)

    def relay(self, number: int, local_socket: socket.socket, *, announce: bool = False) -> None:
        """Joins a socket to a stream, and closes it once both directions have ended.

        With `announce`, the other end is asked to open the stream.
        """
        stream = _Stream(local_socket)
        self._streams[number] = stream
        if announce:
            self.send(OPEN, number)
        threading.Thread(target=self._run_stream, args=(number, stream), daemon=True).start()

    def abort_streams(self) -> None:
        """Shuts down the socket of every stream."""
        for stream in list(self._streams.values()):
            stream.abort()

    def close(self) -> None:
        """Closes the writer, once the frames that are queued have been written."""
        self._outgoing.put(None)

    def _write_frames(self) -> None:
        # A broken pipe needs no handling here: `receive` notices that the other end is gone.
        with suppress(OSError, ValueError), self._writer:
            for frame in iter(self._next_frame, None):
                self._writer.write(frame)
                self._writer.flush()

    def _next_frame(self) -> "bytes | None":
        try:
            return self._outgoing.get(timeout=HEARTBEAT_SECONDS)
        except queue.Empty:
            return _frame(HEARTBEAT, 0, b"")

    def _pass_to_stream(self, kind: str, number: int, payload: bytes) -> None:
        stream = self._streams.get(number)
        if stream is None:
            return
        if kind in (DATA, EOF):
            stream.incoming.put(payload)
        elif kind == ACK:
            stream.window.release()
        elif kind == STOP:
            shut_down(stream.socket, socket.SHUT_RD)
        elif kind == REFUSED:
            stream.abort()

    def _run_stream(self, number: int, stream: _Stream) -> None:
        sender = threading.Thread(target=self._copy_from_socket, args=(number, stream), daemon=True)
        sender.start()
        self._copy_to_socket(number, stream)
        sender.join()
        del self._streams[number]
        stream.socket.close()

    def _copy_from_socket(self, number: int, stream: _Stream) -> None:
        with suppress(OSError):  # a connection that was reset has ended like any other
            while stream.window.acquire() and not stream.is_aborted:
                chunk = stream.socket.recv(_CHUNK_BYTES)
                if not chunk:
                    break
                self.send(DATA, number, chunk)
        self.send(EOF, number)

    def _copy_to_socket(self, number: int, stream: _Stream) -> None:
        for chunk in iter(stream.incoming.get, b""):
            try:
                stream.socket.sendall(chunk)
            except OSError:
                # The other direction stays open: it may hold the engine's reason for refusing an upload.
                self.send(STOP, number)
            self.send(ACK, number)
        shut_down(stream.socket, socket.SHUT_WR)


def shut_down(local_socket: socket.socket, direction: int) -> None:
    """Shuts a socket down, unless it is closed already. That wakes a thread that waits for it."""
    with suppress(OSError):
        local_socket.shutdown(direction)


def _frame(kind: str, number: int, payload: bytes) -> bytes:
    header = f"{MARK} {kind} {number} {len(payload)}\n"
    return b"".join((header.encode(), payload, b"\n"))
