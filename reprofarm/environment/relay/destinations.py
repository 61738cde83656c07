"""The servers that a build may reach with the relay as its proxy: the indexes' own, and apt mirrors."""

import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from reprofarm.environment.host_settings import is_http
from reprofarm.environment.relay.upstream import Origin, origin_of

PRINT_APT_SOURCES = "cat /etc/apt/sources.list /etc/apt/sources.list.d/* 2>/dev/null; true"
_SITE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")


class Destinations:
    def __init__(self, configured: Iterable[str]) -> None:
        self._configured = _origins([*configured, *_addresses_in(_hosts_apt_sources())])
        self._of_the_image: set[Origin] = set()

    def add_apt_sources(self, text: str) -> None:
        """Allows the mirrors that an image's sources name."""
        self._of_the_image |= _origins(_addresses_in(text))

    def allows(self, address: str) -> bool:
        origin = origin_of(address)
        return origin in self._configured or (origin in self._of_the_image and _is_public(origin))

    def allows_redirect(self, first: str, address: str) -> bool:
        """A mirror may hand a request on. An image is a stranger's, so its mirror may not lead into the site."""
        return origin_of(first) in self._configured or self.allows(address) or _is_public(origin_of(address))


def _hosts_apt_sources() -> str:
    texts = []
    for file in (Path("/etc/apt/sources.list"), *Path("/etc/apt/sources.list.d").glob("*")):
        with suppress(OSError):
            texts.append(file.read_text(errors="replace"))
    return "\n".join(texts)


def _addresses_in(sources: str) -> list[str]:
    return re.findall(r"https?://[^\s\]]+", re.sub(r"#.*", "", sources))


def _origins(addresses: Iterable[str]) -> set[Origin]:
    origins = set()
    for address in filter(is_http, addresses):
        with suppress(ValueError):
            origins.add(origin_of(address))
    return origins


def _is_public(origin: Origin) -> bool:
    """Whether it is a web server outside this machine and its site."""
    _, host, port = origin
    if port not in (80, 443):
        return False
    try:
        found = socket.getaddrinfo(host, port)
    except (OSError, UnicodeError):
        return "." in host  # behind a proxy, only the site's own names resolve here
    return not any(_is_local(str(entry[4][0])) for entry in found)


def _is_local(written: str) -> bool:
    address = ipaddress.ip_address(written)
    address = getattr(address, "ipv4_mapped", None) or address
    is_of_the_site = any(address in ipaddress.ip_network(network) for network in _SITE_NETWORKS)
    return is_of_the_site or address.is_loopback or address.is_link_local or address.is_unspecified
