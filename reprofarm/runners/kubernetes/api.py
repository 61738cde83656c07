"""Requests to the Kubernetes API server, and watches of its objects, all as plain JSON.

The official client supplies the credentials and the connections. Its generated models are not used: they take longer
to import than a listing takes, and their calls differ between its releases. The client is an optional dependency, so
it and its `websocket` are imported where they are used.
"""

import json
import os
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, Self
from urllib.parse import urlencode

import yaml
from urllib3 import HTTPResponse, Timeout
from urllib3.exceptions import HTTPError

from reprofarm.errors import FarmFault
from reprofarm.scenario.pool_engines import KubernetesSettings
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

ApiObject = dict[str, Any]
ExecSocket = Any  # a websocket.WebSocket, which is only partly typed
ANSWER_SECONDS = 30
NO_CLIENT = "needs the Kubernetes client: pip install 'reprofarm[kubernetes]'"
_CONNECT_SECONDS = 10
_SERVICE_ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
_WATCH_SECONDS = 60  # a watch is renewed this often, so that a connection that died silently is noticed
_WATCH_RETRY_SECONDS = 1
_VERSION_EXPIRED = 410


class ApiFault(FarmFault):
    """The API server refused a request, or gave no answer (`status` 0). `detail` is its message or the cause."""

    def __init__(self, status: int, detail: str) -> None:
        self.status = status
        self.detail = detail
        # A quota or an admission rule also answers 403, but only RBAC says 'User "x" cannot ...'.
        is_rbac_denial = status == 403 and " cannot " in detail and 'User "' in detail
        self.is_denial = status == 401 or is_rbac_denial
        hint = None
        if self.is_denial:
            hint = "check the credentials, and that the farm's manifests are applied"
        outcome = f"answered {status}" if status else "gave no answer"
        super().__init__(f"the API server {outcome}: {detail}", hint=hint)


def has_client() -> bool:
    """Returns whether the `kubernetes` package is installed."""
    return find_spec("kubernetes") is not None


class KubernetesApi:
    """Sends requests to one cluster's API server. It reads the kubeconfig on first use. Failures are ApiFaults."""

    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        self._loading = threading.Lock()
        self._loaded_client: Any = None

    @property
    def _client(self) -> Any:
        with self._loading:
            if self._loaded_client is None:
                self._loaded_client = _make_client(self._settings)
            return self._loaded_client

    def call(self, method: str, path: str, body: ApiObject | None = None, **query: object) -> ApiObject:
        """Sends a request and returns its whole answer."""
        with connection_faults():
            response = self.open(method, path, body, ANSWER_SECONDS, **query)
            return dict(json.loads(response.data))

    def open(self, method: str, path: str, body: ApiObject | None, seconds: float, **query: object) -> HTTPResponse:
        """Sends a request and returns the unread response. `seconds` limits each wait for a part of it."""
        host = self._client.configuration.host.rstrip("/")
        host_without_login = host.rpartition("@")[2]
        target = f"{path}?{urlencode(query)}"
        if body is not None:
            logger.debug("%s %s with %s", method, target, _without_programs(body))
        with _logging_failure(f"{method} {target}"), connection_faults(f"{host_without_login}: "):
            response: HTTPResponse = self._client.rest_client.pool_manager.request(
                method,
                f"{host}{target}",
                body=None if body is None else json.dumps(body),
                headers={"Content-Type": "application/json", "User-Agent": "reprofarm", **self._credentials()},
                timeout=Timeout(connect=_CONNECT_SECONDS, read=seconds),
                retries=False,
                preload_content=False,
            )
            if response.status >= 300:
                raise ApiFault(response.status, _error_message(response.data))
        logger.debug("%s %s: %s", method, target, response.status)
        return response

    def execute(self, pod_path: str, container: str, command: list[str]) -> ExecSocket:
        """Runs a command in a container. Each message on the returned socket begins with the number of its stream.

        The client's own `stream` function is not used, as it could wait for ever to connect.
        """
        from kubernetes.stream.ws_client import websocket_proxycare
        from websocket import WebSocket

        config = self._client.configuration
        parameters = {"container": container, "command": command, "stdin": 1, "stdout": 1, "stderr": 1}
        server = "ws" + config.host.rstrip("/").removeprefix("http")
        url = f"{server}{pod_path}/exec?{urlencode(parameters, doseq=True)}"
        options = websocket_proxycare({"header": self._credentials()}, config, url, None)
        socket: ExecSocket = WebSocket(sslopt=_tls_options(config))
        with _logging_failure(f"GET {pod_path}/exec"), connection_faults():
            socket.connect(url, subprotocols=["v4.channel.k8s.io"], timeout=_CONNECT_SECONDS, **options)
        logger.debug("GET %s/exec: %s", pod_path, socket.status)
        return socket

    def _credentials(self) -> dict[str, str]:
        """Returns the headers that authenticate a request. The client renews a token that has expired."""
        from kubernetes.config import ConfigException

        try:
            return {header["key"]: header["value"] for header in self._client.configuration.auth_settings().values()}
        except ConfigException as error:
            raise ApiFault(0, f"the credentials could not be renewed: {error}") from error


class ObjectWatch:
    """Keeps a copy of some of the cluster's objects, in a thread that lists them and then watches them.

    After any failure it lists again, so neither an expired version nor a restarted server loses a change.
    """

    def __init__(self, api: KubernetesApi, path: str, on_change: Callable[[], None], **selectors: str) -> None:
        # By uid, with the last state of deleted objects. Other threads read it, so it is replaced and never changed.
        self.objects: dict[str, ApiObject] = {}
        self.deleted: frozenset[str] = frozenset()
        self.fault: ApiFault | None = None  # set while the copy may be out of date
        self._api = api
        self._path = path
        self._selectors = selectors
        self._on_change = on_change
        self._stopped = threading.Event()
        self._response: HTTPResponse | None = None

    def __enter__(self) -> Self:
        threading.Thread(target=self._follow, name="reprofarm-watch", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        if self._response is not None:
            # Before urllib3 2.3 there is no `shutdown`, and the watch runs out by itself.
            with suppress(AttributeError, OSError, RuntimeError, ValueError):
                self._response.shutdown()

    def _follow(self) -> None:
        while not self._stopped.is_set():
            try:
                version = self._list()
                while not self._stopped.is_set():
                    version = self._watch(version)
            except ApiFault as fault:
                if not self._stopped.is_set():
                    logger.debug("the watch of %s starts again: %s", self._path, fault)
                self.fault = None if fault.status == _VERSION_EXPIRED else fault
                self._stopped.wait(_WATCH_RETRY_SECONDS)

    def _list(self) -> str:
        """Updates the copy from a listing, and returns the version to watch from."""
        listing = self._api.call("GET", self._path, None, **self._selectors)
        present = {item["metadata"]["uid"]: item for item in listing.get("items") or ()}
        self.objects = self.objects | present
        self.deleted = frozenset(self.objects.keys() - present.keys())
        self.fault = None
        self._on_change()
        return str(listing["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> str:
        """Applies the changes after `version` until the server ends the watch, and returns the last version."""
        query = {"watch": 1, "resourceVersion": version, "allowWatchBookmarks": 1, "timeoutSeconds": _WATCH_SECONDS}
        seconds = _WATCH_SECONDS + ANSWER_SECONDS
        self._response = self._api.open("GET", self._path, None, seconds, **query, **self._selectors)
        with connection_faults(), self._response:
            if not self._stopped.is_set():
                for line in _lines(self._response):
                    version = self._apply(json.loads(line))
        return version

    def _apply(self, event: ApiObject) -> str:
        """Applies one event to the copy, and returns its version."""
        kind = event["type"]
        subject = event["object"]
        if kind == "ERROR":
            raise ApiFault(subject.get("code", 0), subject.get("message", ""))
        if kind != "BOOKMARK":
            uid = subject["metadata"]["uid"]
            self.objects = self.objects | {uid: subject}
            if kind == "DELETED":
                self.deleted = self.deleted | {uid}
            self._on_change()
        return str(subject["metadata"]["resourceVersion"])


def _lines(response: HTTPResponse) -> Iterator[bytes]:
    """Yields the non-empty lines of a response as they arrive."""
    pending = b""
    for chunk in response.stream(65536):
        *lines, pending = (pending + chunk).split(b"\n")
        yield from filter(None, lines)


@contextmanager
def connection_faults(prefix: str = "") -> Iterator[None]:
    """Turns the errors of HTTP and WebSocket connections into ApiFaults. `prefix` starts their detail."""
    from websocket import WebSocketBadStatusException, WebSocketException

    try:
        yield
    except WebSocketBadStatusException as error:
        raise ApiFault(error.status_code, _error_message(error.resp_body or b"")) from error
    except (HTTPError, WebSocketException, OSError, ValueError) as error:  # ValueError: an answer was cut short
        cause = str(error.__cause__ or error) or type(error).__name__
        raise ApiFault(0, prefix + cause) from error


@contextmanager
def _logging_failure(request: str) -> Iterator[None]:
    try:
        yield
    except ApiFault as fault:
        logger.debug("%s: %s", request, fault.reason)
        raise


def _without_programs(content: Any) -> Any:
    """Returns a manifest for the log, without the source text of the pod's programs."""
    if isinstance(content, dict):
        return {key: _without_programs(value) for key, value in content.items()}
    if isinstance(content, list):
        return [_without_programs(item) for item in content]
    if isinstance(content, str) and "\n" in content:
        return f"<a program of {len(content)} characters>"
    return content


def _error_message(body: bytes) -> str:
    """Returns the message in an error's body, or its beginning if it is not the API's JSON."""
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body[:300].decode(errors="replace").strip()


def _tls_options(config: Any) -> dict[str, Any]:
    """Returns the client's TLS settings in the form that `websocket` takes."""
    given = {
        "ca_certs": config.ssl_ca_cert,
        "certfile": config.cert_file,
        "keyfile": config.key_file,
        "server_hostname": config.tls_server_name,
    }
    options = {name: value for name, value in given.items() if value}
    if not config.verify_ssl:
        options |= {"cert_reqs": ssl.CERT_NONE, "check_hostname": False}
    return options


def _make_client(settings: KubernetesSettings) -> Any:
    """Returns the official client, set up from a kubeconfig or, inside a pod, from its service account."""
    if not has_client():
        raise FarmFault(f"the runner {NO_CLIENT}")
    from kubernetes import client, config

    configuration = client.Configuration()
    configuration.connection_pool_maxsize = 64
    file = settings.kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    has_file = any(map(os.path.exists, file.split(os.pathsep)))
    try:
        if has_file:
            logger.debug("using the kubeconfig %s, context %s", file, settings.context or "(its current one)")
            config.load_kube_config(file, settings.context, configuration, persist_config=False)
        elif not settings.kubeconfig and os.path.isdir(_SERVICE_ACCOUNT_FOLDER):
            logger.debug("using this pod's service account, as there is no kubeconfig at %s", file)
            config.load_incluster_config(configuration)
        else:
            hint = "name one with `kubeconfig` in pool.yaml, or KUBECONFIG"
            raise FarmFault(f"there is no kubeconfig at {file}", hint=hint)
    except (config.ConfigException, OSError) as error:
        raise FarmFault(f"the kubeconfig {file} cannot be used: {error}") from error
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError):
        # The cause is dropped, since its text may quote a token.
        raise FarmFault(f"{file} is not a valid kubeconfig", hint="check it with `kubectl config view`") from None
    return client.ApiClient(configuration)
