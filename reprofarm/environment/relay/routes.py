"""One build's relay: what it may fetch, under which addresses on its own loopback, and what went wrong."""

import re
import shlex
import socket
import threading
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from msgspec.structs import replace

from reprofarm.environment.host_settings import is_http, without_login
from reprofarm.environment.relay.destinations import Destinations
from reprofarm.environment.relay.pages import ListedFile, Page, valid_sha256
from reprofarm.environment.relay.sources import Sources
from reprofarm.files import digest

# In a network of its own the relay's port is always this one, so that uv's cache knows the addresses again.
USUAL_PORT = 28741
_EXTRA_PATIENCE_SECONDS = 30  # so that the relay notices a silent index before the installer does


class File(NamedTuple):
    name: str
    page: str  # the address that `url` is relative to
    url: str
    sha256: str | None = None
    metadata_sha256: str | None = None


class Relay:
    """Nothing that it gives to the build holds a real address or a login."""

    def __init__(self, sources: Sources, *, is_granted: bool = False) -> None:
        self.sources = sources
        self.is_granted = is_granted  # whether the pool's owner grants the build a network
        self.find_port: Callable[[], int] = lambda: USUAL_PORT  # set by whoever listens for the build
        self.places: dict[tuple[str, str], str] = {}  # a kind and a key -> the real address
        self.files: dict[str, File] = {}
        self._served: dict[str, str | None] = {}  # the key of each file that the build fetched -> its hash
        self._faults: dict[str, str] = {}  # by request, so that a later success clears one
        self._refused: dict[str, None] = {}

    @cached_property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.find_port()}"

    @cached_property
    def destinations(self) -> Destinations:
        settings = self.sources.settings
        indexes = [self.sources.index, *settings.extra_indexes, *settings.find_links, *settings.other_addresses]
        return Destinations(indexes)

    def serve(self, connection: socket.socket) -> None:
        """Answers the requests on one connection from the build, in a thread of its own."""
        from reprofarm.environment.relay.handler import answer_requests

        threading.Thread(target=answer_requests, args=(connection, self), daemon=True).start()

    def offer(self, kind: str, address: str) -> str:
        """Lets the build use an `index`, a page of `links`, a `mirror` or a `git` server. Returns its address there."""
        if not is_http(address):
            return address
        key = digest(without_login(address))
        self.places[kind, key] = address
        return f"{self.address}/{kind}/{key}/"

    def offer_file(self, address: str, sha256: str | None) -> str:
        """Lets the build fetch one file. Returns its address there."""
        parts = urlsplit(address)
        name = parts.path.rpartition("/")[2]
        key = valid_sha256(sha256) or digest(address)
        self.files[key] = File(unquote(name), "", address, valid_sha256(sha256))
        fragment = f"#{parts.fragment}" if parts.fragment else ""
        return f"{self.address}/files/{key}/{name}{fragment}"

    def offer_page(self, page: Page) -> list[ListedFile]:
        """Lets the build fetch a page's files. Returns them with their addresses there."""
        listed = []
        for file in page.files:
            sha256 = file.sha256
            key = sha256 or digest(page.address, file.url)
            metadata = file.core_metadata if isinstance(file.core_metadata, dict) else {}
            self.files[key] = File(file.filename, page.address, file.url, sha256, valid_sha256(metadata.get("sha256")))
            listed.append(replace(file, url=f"/files/{key}/{quote(file.filename, safe='')}", hashes=file.hashes or {}))
        return listed

    def git_variables(self, repositories: list[str]) -> dict[str, str]:
        """Sends git to the relay for these repositories, and for submodules on the same servers."""
        rules = []
        for repository in filter(is_http, repositories):
            server = urlsplit(repository)._replace(path="/", query="", fragment="").geturl()
            rules.append(f"url.{self.offer('git', server)}.insteadOf={without_login(server)}")
        # Unlike GIT_CONFIG_COUNT, this variable is known to every version of git.
        return {"GIT_CONFIG_PARAMETERS": " ".join(map(_quoted_for_git, rules))} if rules else {}

    def variables(self, ca_path: str) -> dict[str, str]:
        """The host's settings as uv, pip, apt, git and curl read them, with the relay in place of every login."""
        settings = self.sources.settings
        relayed = replace(
            settings,
            index=self.offer("index", self.sources.index),
            extra_indexes=tuple(self.offer("index", index) for index in settings.extra_indexes),
            timeout=str(settings.timeout_seconds + _EXTRA_PATIENCE_SECONDS),
            proxies=self._proxies(),
        )
        return relayed.variables(ca_path)

    def _proxies(self) -> dict[str, str]:
        """Without the grant, a tool that is sent to the relay tells it what it wanted, which the error can name."""
        loopback = "127.0.0.1,localhost,::1"
        if not self.is_granted:
            return {"http_proxy": self.address, "https_proxy": self.address, "no_proxy": loopback}
        own = self.sources.settings.proxies
        proxies = {name: self.address if "@" in value else value for name, value in own.items()}
        return proxies | {"no_proxy": ",".join(filter(None, (loopback, own.get("no_proxy"))))} if own else {}

    def note_served(self, key: str, sha256: str | None) -> None:
        self._served[key] = sha256 or self._served.get(key)

    def served_files(self) -> list[tuple[str, str | None]]:
        """The name and, where it is known, the hash of each package file that the build has asked for."""
        return [(self.files[key].name, sha256) for key, sha256 in list(self._served.items())]

    def address_of(self, relayed: str) -> str:
        """The real address of a file that the build knows by this one."""
        file = self.files[relayed.partition("/files/")[2].partition("/")[0]]
        return urljoin(file.page, file.url)

    def note_fault(self, request: str, cause: str | None) -> None:
        if cause:
            self._faults[request] = cause
        else:
            self._faults.pop(request, None)

    def note_refusal(self, place: str) -> None:
        self._refused[re.sub(r"[^\w.:\[\] -]", "?", place)[:100]] = None

    def take_troubles(self) -> tuple[str, tuple[str, ...]]:
        """Since the last call: why a source failed, if one did, and the places that were refused."""
        faults, self._faults = self._faults, {}
        refused, self._refused = self._refused, {}
        return next(iter(list(faults.values())), ""), tuple(refused)


def _quoted_for_git(rule: str) -> str:
    quoted = shlex.quote(rule)
    return quoted if quoted.startswith("'") else f"'{quoted}'"
