"""Makes the farm's HTTP requests to indexes and mirrors, with the host's logins, proxies and CA bundle."""

import http.client
import re
import socket
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

import requests.certs
import requests.utils
import urllib3
from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry, Timeout

from reprofarm.environment.host_settings import HostSettings, is_http, without_login
from reprofarm.errors import Blocked, IndexFault
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_MAX_REDIRECTS = 10
_MAX_CONNECTIONS = 64
_CONNECT_SECONDS = 10
_CHUNK_BYTES = 2**18
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
# Some indexes put a token in the path. This matches a folder with 12 letters and digits in a row, one a digit.
# The path's last part counts as a folder if it has no dot, since an index's address need not end with a slash.
_TOKEN_FOLDER = re.compile(r"(?<=/)(?=[^/]{0,200}?(?=[A-Za-z]{0,11}\d)[A-Za-z\d]{12})(?:[^/]+(?=/)|[^/.]+$)")
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError)
# A connection that was kept open may have been closed by the server meanwhile, and a mirror may fail briefly.
_RETRY = Retry(
    total=2,
    connect=0,
    read=1,
    redirect=False,
    status_forcelist=(502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)
# What a network error's text may hold, and how to say it. The first that matches is used.
_CAUSES = {
    "ProxyError": "the proxy did not answer",
    "NameResolutionError|gaierror": "its name could not be resolved",
    "refused": "the connection was refused",
    "Timeout|timed out": "it did not answer in time",
}

Origin = tuple[str, str, int]  # scheme, host and port


class Refused(Blocked):
    """A build asked for a host that it may not reach. The message is the name of that host."""


class BadAnswer(IndexFault):
    """The server answered, but not with what was asked for. Asking again would not help."""


def origin_of(address: str) -> Origin:
    """Returns an address's scheme, host and port. Raises ValueError if it is malformed."""
    parts = urlsplit(address)
    default_port = 443 if parts.scheme == "https" else 80
    return parts.scheme, parts.hostname or "", parts.port or default_port


def address_for_log(address: str) -> str:
    """Returns an address without what may be secret: its login, its query, and any folder that looks like a token."""
    try:
        parts = urlsplit(without_login(address))
    except ValueError:
        return "a malformed address"
    path = _TOKEN_FOLDER.sub("<hidden>", parts.path)
    return parts._replace(path=path, query="", fragment="").geturl()


class Upstream:
    """An HTTP client with the host's settings. Several threads may use it at once."""

    def __init__(self, settings: HostSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._managers: dict[tuple[str | None, bool], PoolManager] = {}  # by proxy, and by whether TLS is verified
        self._contexts: dict[bool, ssl.SSLContext] = {}  # by whether TLS is verified
        self._logins: dict[str, str] = {}  # `user:password`, by the address that it is configured for
        for address in (settings.index, *settings.extra_indexes, *settings.find_links, *settings.other_addresses):
            if not address or not is_http(address):
                continue
            login = _login_in(urlsplit(address)) or _login_in_netrc(address)
            if login:
                self._logins[without_login(address)] = login

    def close(self) -> None:
        """Closes the connections that are kept open."""
        for manager in list(self._managers.values()):
            manager.clear()

    @contextmanager
    def open(
        self,
        address: str,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        signs_in: bool = True,
        may_reach: Callable[[str], bool] = lambda _: True,
    ) -> Iterator[tuple[BaseHTTPResponse, str]]:
        """Sends a request, follows its redirects, and yields the unread response with its final address.

        A login in `address` goes only to that server. With `signs_in`, each server also gets the login that the host
        has configured for it. Raises Refused if `may_reach` rejects an address, and IndexFault if a server fails.
        """
        first_login = _login_in(urlsplit(address))
        first_origin = origin_of(address)
        for _ in range(_MAX_REDIRECTS):
            if not (is_http(address) and may_reach(address)):
                logger.debug("refused to go on to %s", address_for_log(address))
                raise Refused(urlsplit(address).hostname or "an address that is not HTTP")
            login = _login_in(urlsplit(address))
            if not login and origin_of(address) == first_origin:
                login = first_login
            if not login and signs_in:
                login = self._configured_login(address)
            response = self._request(method, address, headers or {}, body, login)
            try:
                location = response.get_redirect_location()
                if not location:
                    yield response, address
                    return
            finally:
                _release(response)
            address = _redirect_target(address, location)
        raise BadAnswer("it redirects without end")

    def connect(self, host: str, port: int) -> socket.socket:
        """Returns a TCP connection, through the host's proxy if it has one. Raises IndexFault."""
        proxy = self._proxy_for(f"https://{host}:{port}")
        description = f"CONNECT {host}:{port}{_through(proxy)}"
        parts = urlsplit(proxy or "")
        if proxy and parts.scheme != "http":
            raise BadAnswer(f"a build cannot open its own connections through a proxy of the kind {parts.scheme}")
        with _as_index_fault(description):
            if proxy:
                connection = _connect_through_proxy(parts, host, port)
            else:
                connection = socket.create_connection((host, port), _CONNECT_SECONDS)
        logger.debug("%s: connected", description)
        return connection

    def _request(
        self, method: str, address: str, headers: Mapping[str, str], body: bytes | None, login: str | None
    ) -> BaseHTTPResponse:
        all_headers = {"Accept": "*/*", "Accept-Encoding": "identity", "User-Agent": "reprofarm pip", **headers}
        all_headers |= _login_header("Authorization", login)
        proxy = self._proxy_for(address)
        description = f"{method} {address_for_log(address)}{_through(proxy)}"
        if login:
            description += " (signed in)"
        with _as_index_fault(description):
            response = self._manager_for(address, proxy).urlopen(
                method,
                without_login(address).partition("#")[0],
                headers=all_headers,
                body=body,
                redirect=False,
                retries=_RETRY,
                preload_content=False,
                timeout=Timeout(connect=_CONNECT_SECONDS, read=self._settings.timeout_seconds),
            )
        logger.debug("%s: HTTP %d", description, response.status)
        return response

    def _configured_login(self, address: str) -> str | None:
        """Returns the login that is configured for the address's server, and never that of another server."""
        origin = origin_of(address)
        _, host, _ = origin
        servers = {origin}
        if origin == ("https", host, 443):  # an `http://` index may redirect to HTTPS
            servers.add(("http", host, 80))
        indexes = [index for index in self._logins if origin_of(index) in servers]
        if not indexes:
            return None
        # One server may hold several indexes, each with a login of its own.
        for index in indexes:
            if address.startswith(index.rstrip("/").removesuffix("/simple")):
                return self._logins[index]
        return self._logins[indexes[0]]

    def _proxy_for(self, address: str) -> str | None:
        proxies = self._settings.proxies
        proxy = proxies.get(f"{urlsplit(address).scheme}_proxy") or proxies.get("all_proxy")
        if not proxy or requests.utils.should_bypass_proxies(address, proxies.get("no_proxy")):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _manager_for(self, address: str, proxy: str | None) -> PoolManager:
        _, host, port = origin_of(address)
        verifies = {host, f"{host}:{port}"}.isdisjoint(self._settings.trusted_hosts)
        with self._lock:
            if (proxy, verifies) not in self._managers:
                self._managers[proxy, verifies] = self._new_manager(proxy, verifies)
            # Loading the certificates is slow, so it is done once, and only where HTTPS is used.
            if verifies and "https" in (urlsplit(address).scheme, urlsplit(proxy or "").scheme):
                self._load_certificates(self._contexts[verifies])
            return self._managers[proxy, verifies]

    def _new_manager(self, proxy: str | None, verifies: bool) -> PoolManager:
        context = self._contexts.setdefault(verifies, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        if not verifies:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        tls: dict[str, Any] = {"ssl_context": context, "cert_reqs": context.verify_mode}
        if proxy is None:
            return PoolManager(maxsize=_MAX_CONNECTIONS, **tls)
        if proxy.startswith("socks"):
            manager: PoolManager = requests.adapters.HTTPAdapter().proxy_manager_for(proxy, **tls)
            return manager
        return ProxyManager(
            without_login(proxy),
            proxy_headers=_login_header("Proxy-Authorization", _login_in(urlsplit(proxy))),
            proxy_ssl_context=context,
            maxsize=_MAX_CONNECTIONS,
            **tls,
        )

    def _load_certificates(self, context: ssl.SSLContext) -> None:
        if context.cert_store_stats()["x509"]:
            return
        certificates = dict.fromkeys(_CERTIFICATE.findall(self._settings.ca_bundle))
        if certificates:
            logger.debug("trusting the %d certificates of the host's CA bundle", len(certificates))
            context.load_verify_locations(cadata=b"\n".join(certificates).decode())
        else:
            logger.debug("the host has no CA bundle, so certifi's is trusted")
            context.load_verify_locations(requests.certs.where())  # type: ignore[attr-defined]


def chunks_of(response: BaseHTTPResponse, *, decoded: bool = False) -> Iterator[bytes]:
    """Yields the response's body. Raises IndexFault if it is cut off."""
    with _as_index_fault("reading a response's body"):
        yield from response.stream(_CHUNK_BYTES, decode_content=decoded)


def require_success(response: BaseHTTPResponse) -> None:
    """Raises IndexFault for a status that is neither a success nor "not found"."""
    status = response.status
    if status in (401, 403, 407, 511):
        raise BadAnswer(f"it answered HTTP {status}: check the login in the host's index and proxy settings")
    if status >= 400 and not is_missing(response):
        raise IndexFault(f"it answered HTTP {status}")


def is_missing(response: BaseHTTPResponse) -> bool:
    """Returns whether the server has no such page or file."""
    return response.status in (404, 410)


def _redirect_target(address: str, location: str) -> str:
    """Returns the address that a redirect leads to. Raises BadAnswer if it is malformed."""
    try:
        target = urljoin(address, location)
        origin_of(target)  # checks its port
    except ValueError:
        raise BadAnswer("it redirects to a malformed address") from None  # the cause could quote a login
    return target


def _connect_through_proxy(proxy: SplitResult, host: str, port: int) -> socket.socket:
    connection = http.client.HTTPConnection(proxy.hostname or "", proxy.port, timeout=_CONNECT_SECONDS)
    connection.set_tunnel(host, port, _login_header("Proxy-Authorization", _login_in(proxy)))
    connection.connect()
    assert isinstance(connection.sock, socket.socket)
    return connection.sock


def _through(proxy: str | None) -> str:
    if not proxy:
        return ""
    return f" through the proxy {address_for_log(proxy)}"


def _release(response: BaseHTTPResponse) -> None:
    """Closes a response. Its connection is kept for the next request, unless much of the body is unread."""
    if response.length_remaining is not None and response.length_remaining < _CHUNK_BYTES:
        response.drain_conn()
    response.close()
    response.release_conn()


@contextmanager
def _as_index_fault(description: str) -> Iterator[None]:
    """Logs a network error, and raises it as an IndexFault.

    The cause is not chained, since the libraries' messages quote whole addresses, with any password or signature.
    """
    try:
        yield
    except requests.exceptions.InvalidSchema:
        raise BadAnswer("a SOCKS proxy needs the package PySocks beside reprofarm") from None
    except _NETWORK_ERRORS as error:
        # Only the outer error of a retry quotes the address.
        cause = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) else error
        logger.debug("%s: %s: %s", description, type(cause).__name__, cause)
        raise _fault_for(error) from None


def _fault_for(error: Exception) -> IndexFault:
    text = repr(error) + str(error)
    tunnel_status = re.search(r"Tunnel connection failed: (\d+)", text)
    if tunnel_status:
        return BadAnswer(f"the proxy answered HTTP {tunnel_status[1]}")
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return BadAnswer("its certificate is not trusted: name your site's CA bundle in PIP_CERT")
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, text):
            return IndexFault(cause)
    return IndexFault("the connection failed")


def _login_in(parts: SplitResult) -> str | None:
    """Returns the `user:password` of an address, if it has one."""
    if parts.username is None:
        return None
    return f"{unquote(parts.username)}:{unquote(parts.password or '')}"


def _login_in_netrc(address: str) -> str | None:
    user_and_password = requests.utils.get_netrc_auth(address)
    if not user_and_password:
        return None
    return ":".join(user_and_password)


def _login_header(name: str, login: str | None) -> dict[str, str]:
    if not login:
        return {}
    return {name: f"Basic {b64encode(login.encode()).decode()}"}
