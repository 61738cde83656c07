"""Reads a build's HTTP requests and writes the responses. `routes.py` decides what each request gets."""

import os
import re
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from urllib3 import BaseHTTPResponse

CACHE_FOREVER = {"Cache-Control": "max-age=365000000, immutable"}
_MAX_BODY_BYTES = 32 * 2**20
_LONGEST_CHUNK_HEADER = 100
# The headers of a server's response that the build gets.
_PASSED_DOWN = ("Accept-Ranges", "Content-Encoding", "Content-Length", "Content-Range", "Content-Type", "Last-Modified")


class HttpHandler(BaseHTTPRequestHandler):
    """Serves one connection. Creating it answers requests until the connection closes.

    A request that is malformed or too large raises ValueError.
    """

    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket) -> None:
        self._response_has_begun = False
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    @property
    def is_read_only(self) -> bool:
        """Whether the request is a GET or a HEAD."""
        return self.command in ("GET", "HEAD")

    def handle_one_request(self) -> None:
        """Reads the next request, and answers it."""
        self._response_has_begun = False
        super().handle_one_request()

    def log_message(self, format: str, *args: object) -> None:
        """Does nothing. The base class would print each request, which may hold a login."""

    def read_body(self) -> bytes | None:
        """Returns the request's body, or None for a GET or a HEAD."""
        if self.is_read_only:
            return None
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self._read(int(self.headers.get("Content-Length", "0")), _MAX_BODY_BYTES)
        body = b""
        while size := int(self.rfile.readline(_LONGEST_CHUNK_HEADER), 16):
            body += self._read(size, _MAX_BODY_BYTES - len(body))
            self.rfile.readline(_LONGEST_CHUNK_HEADER)  # the newline after the chunk
        self.rfile.readline(_LONGEST_CHUNK_HEADER)
        return body

    def respond(self, status: int, headers: Mapping[str, str], chunks: Iterable[bytes] = ()) -> None:
        """Sends a response. A body of unknown length goes in chunks, so that the build can see if it is cut off."""
        has_body = self.command != "HEAD" and status not in (204, 304)
        is_chunked = has_body and "Content-Length" not in headers
        self._response_has_begun = True
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if status == 416:  # its headers may announce a body that is not passed on
            self.close_connection = True
        if not has_body:
            return
        for chunk in filter(None, chunks):
            if is_chunked:
                chunk = b"%x\r\n%b\r\n" % (len(chunk), chunk)
            self.wfile.write(chunk)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def respond_like(
        self, response: BaseHTTPResponse, chunks: Iterable[bytes] = (), more_headers: Mapping[str, str] | None = None
    ) -> None:
        """Sends the chunks with the status and the content headers of a server's response."""
        headers = {name: response.headers[name] for name in _PASSED_DOWN if name in response.headers}
        headers.update(more_headers or {})
        self.respond(response.status, headers, chunks)

    def respond_with_file(self, path: Path) -> None:
        """Sends a file that never changes, or the range of it that was asked for."""
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            headers = {"Accept-Ranges": "bytes", **CACHE_FOREVER, "Content-Type": "application/octet-stream"}
            status = 200
            byte_range = _parse_range(self.headers.get("Range", ""), size)
            start, end = byte_range or (0, size)
            if byte_range:
                status = 206
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            headers["Content-Length"] = str(end - start)
            self.respond(status, headers)
            if self.command == "GET" and end > start:
                self.connection.sendfile(file, start, end - start)

    def respond_with_error(self, status: int, text: str) -> None:
        """Sends an error, and closes the connection. If a response has already begun, it only closes it."""
        self.close_connection = True
        if not self._response_has_begun:
            content = f"{text}\n".encode()
            self.respond(status, {"Content-Length": str(len(content)), "Connection": "close"}, [content])

    def tunnel_to(self, server: socket.socket) -> None:
        """Accepts a CONNECT, and copies bytes both ways until both sides have finished."""
        self.close_connection = True
        self._response_has_begun = True
        server.settimeout(None)
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        from_server = threading.Thread(target=_copy, args=(server, self.connection), daemon=True)
        from_server.start()
        _copy(self.connection, server)
        from_server.join()

    def _read(self, size: int, limit: int) -> bytes:
        if not 0 <= size <= limit:
            raise ValueError("the request is too large")
        return self.rfile.read(size)


def _parse_range(header: str, size: int) -> tuple[int, int] | None:
    """Returns the start and the exclusive end of the one range that is asked for, or None for the whole file."""
    match = re.fullmatch(r"bytes=(\d*)-(\d*)", header)
    if not match:
        return None
    first, last = match.groups()
    end = size
    if first:
        start = int(first)
        if last:
            end = min(size, int(last) + 1)
    elif last:  # the last so many bytes
        start = max(0, size - int(last))
    else:
        return None
    return (start, end) if start < end else None


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):  # either side may disconnect at any time
        while data := source.recv(2**18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
