"""Answers a build's HTTP requests to its relay. The build is a stranger, so only what was offered is served."""

import re
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from urllib3 import BaseHTTPResponse

from reprofarm.environment.relay.downloads import Download, cached_file, remember_sha256, remembered_sha256
from reprofarm.environment.relay.pages import JSON_PAGE, as_html, as_json
from reprofarm.environment.relay.routes import Relay
from reprofarm.environment.relay.sources import chunks_of_package, project_page, version_of_response
from reprofarm.environment.relay.upstream import BadAnswer, Refused, chunks_of, is_missing, require_success
from reprofarm.errors import IndexFault
from reprofarm.scenario.pins import NAME

_MAX_BODY_BYTES = 32 * 2**20
_FOREVER = "max-age=365000000, immutable"
_PASSED_UP = ("Accept", "Content-Encoding", "Content-Type", "Git-Protocol", "If-Range", "Range", "User-Agent")
_PASSED_DOWN = ("Accept-Ranges", "Content-Encoding", "Content-Length", "Content-Range", "Content-Type", "Last-Modified")
_OF_ONE_HOP = ("connection", "content-length", "host", "proxy-authorization", "proxy-connection", "transfer-encoding")
# All that git asks of a server in order to fetch, by its smart protocol or from plain files.
_GIT_FETCH = re.compile(
    r"GET [^?]*/(info/refs(\?service=git-upload-pack)?|HEAD|objects/[\w./-]+)|POST [^?]*/git-upload-pack"
)


def answer_requests(connection: socket.socket, relay: Relay) -> None:
    with connection, suppress(OSError, ValueError):  # the build hung up, or did not speak HTTP
        _Handler(connection, relay)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, relay: Relay) -> None:
        self._relay = relay
        self._upstream = relay.sources.upstream
        self._has_begun = False
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: object) -> None:
        """Says nothing."""

    def do_GET(self) -> None:
        self._has_begun = False
        self._relay.note_fault(self.path, None)
        try:
            self._route()
        except Refused as refusal:
            self._relay.note_refusal(str(refusal))
            self._fail(403, "This build has no network. The grant `network` in pool.yaml gives it one.")
        except IndexFault as fault:
            self._relay.note_fault(self.path, str(fault))
            # Installers try again after a 502, but not after a 424.
            self._fail(424 if isinstance(fault, BadAnswer) else 502, str(fault))
        except ConnectionError:
            raise  # the build hung up
        except OSError as error:
            self._relay.note_fault(self.path, f"the farm's download cache failed: {error.strerror}")
            self._fail(424, "The farm's download cache failed.")

    do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = do_CONNECT = do_GET

    def _route(self) -> None:
        if self.command == "CONNECT":
            return self._connect()
        path = self.path.removeprefix(self._relay.address)
        if not path.startswith("/"):
            return self._proxy()
        kind, key, rest = [*path[1:].split("/", 2), "", ""][:3]
        place = self._relay.places.get((kind, key))
        is_reading = self.command in ("GET", "HEAD")
        if kind == "files" and is_reading and key in self._relay.files:
            return self._file(key, unquote(rest))
        if place is None or ".." in unquote(rest).split("/"):
            return self._fail(404, "Not found.")
        if kind == "index" and is_reading and re.fullmatch(NAME, project := rest.strip("/")):
            return self._page(project_page(place, project), project)
        if kind == "links" and is_reading and not rest:
            return self._page(place, None)
        if kind == "mirror" and is_reading:
            return self._pass_on(f"{place.rstrip('/')}/{rest}")
        if kind == "git" and _GIT_FETCH.fullmatch(f"{self.command} {rest}"):
            return self._pass_on(place + rest, signs_in=False)
        return self._fail(404, "Not found.")

    def _page(self, address: str, project: str | None) -> None:
        page = self._relay.sources.page(address)
        if page is None:
            return self._send(404, {"Content-Length": "0"}, [])
        files = self._relay.offer_page(page)
        if project and JSON_PAGE in self.headers.get("Accept", ""):
            content_type, content = JSON_PAGE, as_json(project, files)
        else:
            content_type, content = "text/html", as_html(files)
        headers = {"Content-Type": content_type, "Content-Length": str(len(content)), "Cache-Control": "no-store"}
        return self._send(200, headers, [content])

    def _file(self, key: str, name: str) -> None:
        file = self._relay.files[key]
        address, sha256 = urljoin(file.page, file.url), file.sha256
        is_metadata = name.endswith(".metadata")
        if is_metadata:
            parts = urlsplit(address)
            address, sha256 = parts._replace(path=f"{parts.path}.metadata").geturl(), file.metadata_sha256
        else:
            self._relay.note_served(key, sha256)
        if cached := cached_file(sha256):
            return self._send_cached(cached)
        wanted = {"Range": self.headers["Range"]} if "Range" in self.headers else {}
        with self._upstream.open(address, self.command, wanted) as (response, _):
            if is_missing(response):
                raise BadAnswer(f"it does not serve the file {file.name}")
            if self.command == "HEAD" or response.status == 416:
                # Some servers refuse HEAD. The installer then tries GET, which decides.
                return self._send_response(response, [])
            chunks = chunks_of_package(response)
            if response.status != 200:
                return self._send_response(response, chunks)
            if sha256 or is_metadata:
                return self._send_response(response, Download(chunks), {"Cache-Control": _FOREVER})
            return self._send_unlisted(key, version_of_response(address, response), response, chunks)

    def _send_unlisted(self, key: str, version: object, response: BaseHTTPResponse, chunks: Iterable[bytes]) -> None:
        """A file whose hash the index does not list is known again by its `version` in the server's headers."""
        if version and (cached := cached_file(remembered_sha256(version))):
            self._relay.note_served(key, cached.name)
            return self._send_cached(cached)
        download = Download(chunks)
        try:
            return self._send_response(response, download, {"Cache-Control": _FOREVER})
        finally:
            self._relay.note_served(key, download.sha256)
            if version and download.sha256:
                remember_sha256(version, download.sha256)

    def _send_cached(self, path: Path) -> None:
        with path.open("rb") as file:
            size = file.seek(0, 2)
            headers = {"Accept-Ranges": "bytes", "Cache-Control": _FOREVER, "Content-Type": "application/octet-stream"}
            part = _range_in(self.headers.get("Range", ""), size)
            start, end = part or (0, size)
            if part:
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            self._send(206 if part else 200, {**headers, "Content-Length": str(end - start)}, [])
            if self.command == "GET" and end > start:
                self.connection.sendfile(file, start, end - start)

    def _pass_on(self, address: str, *, signs_in: bool = True) -> None:
        headers = {name: self.headers[name] for name in _PASSED_UP if name in self.headers}
        with self._upstream.open(address, self.command, headers, self._body(), signs_in=signs_in) as (response, _):
            if is_missing(response):
                return self._send(404, {"Content-Length": "0"}, [])
            if response.status != 416:
                require_success(response)
            return self._send_response(response, chunks_of(response))

    def _proxy(self) -> None:
        """A request for a whole `http://` address. No index's login is added to it."""
        relay, address = self._relay, self.path
        is_allowed = self.command in ("GET", "HEAD") and relay.destinations.allows(address)
        if not (relay.is_granted or is_allowed):
            raise Refused(urlsplit(address).netloc.rpartition("@")[2])

        def may_reach(further: str) -> bool:
            return relay.is_granted or relay.destinations.allows_redirect(address, further)

        headers = {name: value for name, value in self.headers.items() if name.lower() not in _OF_ONE_HOP}
        opening = self._upstream.open(address, self.command, headers, self._body(), signs_in=False, may_reach=may_reach)
        with opening as (response, _):
            if response.status == 407 or response.status >= 500:
                require_success(response)
            self._send_response(response, chunks_of(response))

    def _connect(self) -> None:
        """A proxy's tunnel for HTTPS."""
        target = urlsplit(f"https://{self.path}")
        if not (self._relay.is_granted or self._relay.destinations.allows(target.geturl())):
            raise Refused(target.hostname or "")
        self.close_connection = True
        with self._upstream.connect(target.hostname or "", target.port or 443) as server:
            server.settimeout(None)
            self._has_begun = True
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            answers = threading.Thread(target=_pump, args=(server, self.connection), daemon=True)
            answers.start()
            _pump(self.connection, server)
            answers.join()

    def _body(self) -> bytes | None:
        if self.command in ("GET", "HEAD"):
            return None
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self._read(int(self.headers.get("Content-Length", "0")))
        body = b""
        while size := int(self.rfile.readline(100), 16):
            body += self._read(size, len(body))
            self.rfile.readline(100)
        self.rfile.readline(100)
        return body

    def _read(self, size: int, so_far: int = 0) -> bytes:
        if not 0 <= size <= _MAX_BODY_BYTES - so_far:
            raise ValueError("the request is too large")
        return self.rfile.read(size)

    def _send_response(
        self, response: BaseHTTPResponse, chunks: Iterable[bytes], own: Mapping[str, str] | None = None
    ) -> None:
        headers = {name: response.headers[name] for name in _PASSED_DOWN if name in response.headers}
        self._send(response.status, {**headers, **(own or {})}, chunks)

    def _send(self, status: int, headers: Mapping[str, str], chunks: Iterable[bytes]) -> None:
        """A body of unknown length goes in chunks, so that the reader can tell when it is cut off."""
        has_body = self.command != "HEAD" and status not in (204, 304)
        is_chunked = has_body and "Content-Length" not in headers
        self._has_begun = True
        self.send_response_only(status)
        for name, value in {**headers, **({"Transfer-Encoding": "chunked"} if is_chunked else {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if status == 416:
            self.close_connection = True
        for chunk in filter(None, chunks if has_body else ()):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _fail(self, status: int, text: str) -> None:
        self.close_connection = True
        if not self._has_begun:
            content = f"{text}\n".encode()
            self._send(status, {"Content-Length": str(len(content)), "Connection": "close"}, [content])


def _range_in(header: str, size: int) -> tuple[int, int] | None:
    """The start and the end of the one range that is asked for. None stands for the whole file."""
    found = re.fullmatch(r"bytes=(\d*)-(\d*)", header)
    if not found or not (found[1] or found[2]):
        return None
    if not found[1]:
        start, end = max(0, size - int(found[2])), size
    else:
        start, end = int(found[1]), min(size, int(found[2] or size) + 1)
    return (start, end) if start < end else None


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
