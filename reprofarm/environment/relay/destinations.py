"""Decides which servers a build may reach with the relay as its proxy: those of the indexes, and apt mirrors."""

import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from reprofarm.environment.host_settings import is_http
from reprofarm.environment.relay.upstream import Origin, origin_of
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

PRINT_APT_SOURCES = "cat /etc/apt/sources.list /etc/apt/sources.list.d/* 2>/dev/null; true"
_PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")


class Destinations:
    """The servers that one build may reach.

    Those that the host configures are trusted. An image is not, so the mirrors that it names must be public servers.
    """

    def __init__(self, configured: Iterable[str]) -> None:
        self._configured = _origins([*configured, *_addresses_in(_host_apt_sources())])
        self._named_by_image: set[Origin] = set()
        logger.debug("the host's settings let a build reach %s", sorted(self._configured))

    def add_apt_sources(self, text: str) -> None:
        """Allows the public mirrors that an image's apt sources name."""
        origins = _origins(_addresses_in(text))
        logger.debug("the image's apt sources name %s", sorted(origins))
        self._named_by_image |= origins

    def allows(self, address: str) -> bool:
        """Returns whether the build may ask for this address."""
        origin = origin_of(address)
        return origin in self._configured or (origin in self._named_by_image and _is_public(origin))

    def allows_redirect(self, first: str, address: str) -> bool:
        """Returns whether a request for `first` may follow a redirect to `address`.

        A server that the host configures may redirect anywhere. An image's mirror may not lead into a private network.
        """
        return origin_of(first) in self._configured or self.allows(address) or _is_public(origin_of(address))


def _host_apt_sources() -> str:
    texts = []
    for file in (Path("/etc/apt/sources.list"), *Path("/etc/apt/sources.list.d").glob("*")):
        with suppress(OSError):
            texts.append(file.read_text(errors="replace"))
    return "\n".join(texts)


def _addresses_in(apt_sources: str) -> list[str]:
    without_comments = re.sub(r"#.*", "", apt_sources)
    return re.findall(r"https?://[^\s\]]+", without_comments)


def _origins(addresses: Iterable[str]) -> set[Origin]:
    origins = set()
    for address in filter(is_http, addresses):
        with suppress(ValueError):  # a malformed address allows nothing
            origins.add(origin_of(address))
    return origins


def _is_public(origin: Origin) -> bool:
    """Returns whether it is a web server outside this machine and its private network."""
    _, host, port = origin
    if port not in (80, 443):
        logger.debug("%s:%d is not public: its port is not 80 or 443", host, port)
        return False
    try:
        entries = socket.getaddrinfo(host, port)
    except (OSError, UnicodeError) as error:
        # Behind a proxy, only the names of the private network resolve here.
        logger.debug("%s does not resolve (%s), so it counts as public if it has a dot", host, error)
        return "." in host
    for *_, socket_address in entries:
        if _is_private(str(socket_address[0])):
            logger.debug("%s is not public: it resolves to %s", host, socket_address[0])
            return False
    return True


def _is_private(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_loopback or address.is_link_local or address.is_unspecified:
        return True
    return any(address in ipaddress.ip_network(network) for network in _PRIVATE_NETWORKS)
