"""HTTP requests from the farm to indexes and mirrors, with the host's logins, proxies and CA bundle."""

import http.client
import re
import socket
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

import requests.certs
import requests.utils
import urllib3
from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry, Timeout

from reprofarm.environment.host_settings import HostSettings, is_http, without_login
from reprofarm.errors import Blocked, IndexFault

_MAX_REDIRECTS = 10
_MAX_CONNECTIONS = 64
_CONNECT_SECONDS = 10
_CHUNK_BYTES = 2**18
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError)
# A connection that was kept open may have been closed by the server meanwhile, and a mirror may stumble.
_RETRY = Retry(
    total=2,
    connect=0,
    read=1,
    redirect=False,
    status_forcelist=(502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)

Origin = tuple[str, str, int]  # scheme, host and port


class Refused(Blocked):
    """A build asked for a place that it may not reach. The message names the place."""


class BadAnswer(IndexFault):
    """The server answered, but not with what was asked for. Asking again would not help."""


def origin_of(address: str) -> Origin:
    parts = urlsplit(address)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


class Upstream:
    def __init__(self, settings: HostSettings) -> None:
        self._settings = settings
        self._managers: dict[tuple[str | None, bool], PoolManager] = {}
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._guard = threading.Lock()
        configured = (settings.index, *settings.extra_indexes, *settings.find_links, *settings.other_addresses)
        self._logins: dict[str, str] = {}
        for address in configured:
            if address and is_http(address) and (login := _login_in(urlsplit(address)) or _login_in_netrc(address)):
                self._logins[without_login(address)] = login

    def close(self) -> None:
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
        """Follows redirects, and gives the unread response with its final address. Raises IndexFault or Refused."""
        own_login, first_origin = _login_in(urlsplit(address)), origin_of(address)
        for _ in range(_MAX_REDIRECTS):
            if not (is_http(address) and may_reach(address)):
                raise Refused(urlsplit(address).hostname or "an address that is not HTTP")
            login = _login_in(urlsplit(address))
            if not login and origin_of(address) == first_origin:
                login = own_login
            if not login and signs_in:
                login = self._configured_login(address)
            response = self._request(method, address, {**(headers or {}), **_header("Authorization", login)}, body)
            try:
                if not (location := response.get_redirect_location()):
                    yield response, address
                    return
            finally:
                _let_go(response)
            address = urljoin(address, location)
        raise BadAnswer("it redirects without end")

    def connect(self, host: str, port: int) -> socket.socket:
        """A plain connection, through the host's proxy if it has one. Raises IndexFault."""
        proxy = self._proxy_for(f"https://{host}:{port}")
        parts = urlsplit(proxy or "")
        if proxy and parts.scheme != "http":
            raise BadAnswer(f"a build cannot open its own connections through a proxy of the kind {parts.scheme}")
        with _as_fault():
            if not proxy:
                return socket.create_connection((host, port), _CONNECT_SECONDS)
            connection = http.client.HTTPConnection(parts.hostname or "", parts.port, timeout=_CONNECT_SECONDS)
            connection.set_tunnel(host, port, _header("Proxy-Authorization", _login_in(parts)))
            connection.connect()
            assert isinstance(connection.sock, socket.socket)
            return connection.sock

    def _request(self, method: str, address: str, headers: dict[str, str], body: bytes | None) -> BaseHTTPResponse:
        with _as_fault():
            return self._manager_for(address).urlopen(
                method,
                without_login(address).partition("#")[0],
                headers={"Accept": "*/*", "Accept-Encoding": "identity", "User-Agent": "reprofarm pip", **headers},
                body=body,
                redirect=False,
                retries=_RETRY,
                preload_content=False,
                timeout=Timeout(connect=_CONNECT_SECONDS, read=self._settings.timeout_seconds),
            )

    def _configured_login(self, address: str) -> str | None:
        """A login goes only to the server that it was configured for. One server may hold several indexes."""
        origin = origin_of(address)
        servers = {origin, ("http", origin[1], 80)} if origin == ("https", origin[1], 443) else {origin}
        indexes = [index for index in self._logins if origin_of(index) in servers]
        indexes.sort(key=lambda index: not address.startswith(index.rstrip("/").removesuffix("/simple")))
        return self._logins[indexes[0]] if indexes else None

    def _proxy_for(self, address: str) -> str | None:
        proxies = self._settings.proxies
        proxy = proxies.get(f"{urlsplit(address).scheme}_proxy") or proxies.get("all_proxy")
        if not proxy or requests.utils.should_bypass_proxies(address, proxies.get("no_proxy")):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def _manager_for(self, address: str) -> PoolManager:
        _, host, port = origin_of(address)
        is_checked = {host, f"{host}:{port}"}.isdisjoint(self._settings.trusted_hosts)
        proxy = self._proxy_for(address)
        with self._guard:
            if (proxy, is_checked) not in self._managers:
                self._managers[proxy, is_checked] = self._new_manager(proxy, is_checked)
            manager = self._managers[proxy, is_checked]
            # Loading the certificates is slow, so it is done once, and only where HTTPS is used.
            if "https" in (urlsplit(address).scheme, urlsplit(proxy or "").scheme):
                self._load_certificates(is_checked)
            return manager

    def _new_manager(self, proxy: str | None, is_checked: bool) -> PoolManager:
        context = self._contexts.setdefault(is_checked, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        context.check_hostname = is_checked
        context.verify_mode = ssl.CERT_REQUIRED if is_checked else ssl.CERT_NONE
        if not is_checked:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        options = {"maxsize": _MAX_CONNECTIONS, "ssl_context": context, "cert_reqs": context.verify_mode}
        if proxy is None:
            return PoolManager(**options)  # type: ignore[arg-type]
        if proxy.startswith("socks"):
            return requests.adapters.HTTPAdapter().proxy_manager_for(  # type: ignore[no-any-return]
                proxy, ssl_context=context, cert_reqs=context.verify_mode
            )
        login = _header("Proxy-Authorization", _login_in(urlsplit(proxy)))
        return ProxyManager(
            without_login(proxy),
            proxy_headers=login,
            proxy_ssl_context=context,
            **options,  # type: ignore[arg-type]
        )

    def _load_certificates(self, is_checked: bool) -> None:
        context = self._contexts[is_checked]
        if not is_checked or context.cert_store_stats()["x509"]:
            return
        if certificates := dict.fromkeys(_CERTIFICATE.findall(self._settings.ca_bundle)):
            context.load_verify_locations(cadata=b"\n".join(certificates).decode())
        else:
            context.load_verify_locations(requests.certs.where())  # type: ignore[attr-defined]


def chunks_of(response: BaseHTTPResponse, *, decoded: bool = False) -> Iterator[bytes]:
    """The response's body. Raises IndexFault if it is cut off."""
    with _as_fault():
        yield from response.stream(_CHUNK_BYTES, decode_content=decoded)


def require_success(response: BaseHTTPResponse) -> None:
    """Raises IndexFault for a status that is neither a success nor "not found"."""
    status = response.status
    if status in (401, 403, 407, 511):
        raise BadAnswer(f"it answered HTTP {status}: check the login in the host's index and proxy settings")
    if status >= 400 and not is_missing(response):
        raise IndexFault(f"it answered HTTP {status}")


def is_missing(response: BaseHTTPResponse) -> bool:
    return response.status in (404, 410)


def _let_go(response: BaseHTTPResponse) -> None:
    """Keeps the connection for the next request, unless much of the body is unread."""
    if response.length_remaining is not None and response.length_remaining < _CHUNK_BYTES:
        response.drain_conn()
    response.close()
    response.release_conn()


@contextmanager
def _as_fault() -> Iterator[None]:
    """Says what went wrong in our own words, as the libraries' messages hold the address."""
    try:
        yield
    except requests.exceptions.InvalidSchema:
        raise BadAnswer("a SOCKS proxy needs the package PySocks beside reprofarm") from None
    except _NETWORK_ERRORS as error:
        raise _fault_for(error) from None


def _fault_for(error: Exception) -> IndexFault:
    said = repr(error) + str(error)
    if found := re.search(r"Tunnel connection failed: (\d+)", said):
        return BadAnswer(f"the proxy answered HTTP {found[1]}")
    if "CERTIFICATE_VERIFY_FAILED" in said:
        return BadAnswer("its certificate is not trusted: name your site's CA bundle in PIP_CERT")
    causes = {
        "ProxyError": "the proxy did not answer",
        "NameResolutionError|gaierror": "its name could not be resolved",
        "refused": "the connection was refused",
        "Timeout|timed out": "it did not answer in time",
    }
    fitting = [cause for sign, cause in causes.items() if re.search(sign, said)]
    return IndexFault(fitting[0] if fitting else "the connection failed")


def _login_in(parts: SplitResult) -> str | None:
    if parts.username is None:
        return None
    return f"{unquote(parts.username)}:{unquote(parts.password or '')}"


def _login_in_netrc(address: str) -> str | None:
    found = requests.utils.get_netrc_auth(address)
    return ":".join(found) if found else None


def _header(name: str, login: str | None) -> dict[str, str]:
    return {name: f"Basic {b64encode(login.encode()).decode()}"} if login else {}
