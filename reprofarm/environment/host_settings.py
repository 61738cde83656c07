"""Reads the host's index, proxy and CA settings for a build, and keeps them out of everything that is stored."""

import configparser
import os
import re
import socket
import ssl
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from reprofarm.errors import BadInput
from reprofarm.value import Value

PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
_URL = re.compile(r"\b[a-z][a-z0-9+]{1,15}://[^\s`'\"<>()]+")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----", re.DOTALL)
_TIMEOUT_SECONDS = 30
_UV_VARIABLES = {
    "UV_INDEX_URL": "index-url",
    "UV_DEFAULT_INDEX": "index-url",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_INDEX": "extra-index-url",
    "UV_FIND_LINKS": "find-links",
    "UV_INSECURE_HOST": "trusted-host",
    "UV_HTTP_TIMEOUT": "timeout",
}


class HostSettings(Value, frozen=True):
    """How this machine reaches package indexes, as its pip and uv are set up."""

    index: str | None = None  # None is uv's own default
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    timeout: str | None = None
    proxies: dict[str, str] = {}
    ca_bundle: bytes = b""
    other_addresses: tuple[str, ...] = ()  # the pool's wheel indexes, the Debian mirror

    @property
    def addresses(self) -> list[str]:
        """Every index, link, mirror and proxy that the settings name."""
        proxies = [value for name, value in self.proxies.items() if name != "no_proxy"]
        addresses = (self.index, *self.extra_indexes, *self.find_links, *self.other_addresses, *proxies)
        return [address for address in addresses if address]

    @property
    def timeout_seconds(self) -> int:
        """How long to wait for an index that does not answer."""
        return int(self.timeout or 0) or _TIMEOUT_SECONDS

    @property
    def build_network(self) -> str:
        """The Docker network of a build that is granted one. It is the host's only if a server is on loopback."""
        if chosen := os.environ.get("REPROFARM_BUILD_NETWORK"):
            return chosen
        if any(_is_loopback(address) for address in self.addresses):
            return "host"
        return "bridge"

    def variables(self, ca_path: str) -> dict[str, str]:
        """Returns the settings as the variables that uv, pip, apt, git and curl read."""
        extra = " ".join(self.extra_indexes)
        trusted = " ".join(self.trusted_hosts)
        variables = {
            "UV_DEFAULT_INDEX": self.index,
            "PIP_INDEX_URL": self.index,
            "UV_EXTRA_INDEX_URL": extra,
            "PIP_EXTRA_INDEX_URL": extra,
            # Extra indexes are usually set up for pip, which takes the best match from any of them.
            "UV_INDEX_STRATEGY": "unsafe-best-match" if extra else None,
            "UV_INSECURE_HOST": trusted,
            "PIP_TRUSTED_HOST": trusted,
            "UV_HTTP_TIMEOUT": self.timeout,
            "PIP_DEFAULT_TIMEOUT": self.timeout,
            **self.proxies,
            **{name.upper(): value for name, value in self.proxies.items()},
        }
        if self.ca_bundle:
            variables |= dict.fromkeys(CA_VARIABLES, ca_path)
        return {name: value for name, value in variables.items() if value}

    def redact(self, text: str) -> str:
        """Removes addresses and credentials from a tool's output."""
        text = _URL.sub(_without_address, text)
        for address in self.addresses:
            for secret in _private_parts(address):
                text = text.replace(secret, "<hidden>")
        return text


def read_host_settings(environ: Mapping[str, str] = os.environ) -> HostSettings:
    """Reads the settings of pip and uv. Variables win over files, and uv's settings over pip's."""
    found = {**_pip_files(environ), **_uv_files(environ), **_pip_variables(environ), **_uv_variables(environ)}
    timeout = found.get("timeout") or found.get("default-timeout") or ""
    return HostSettings(
        index=found.get("index-url") or None,
        extra_indexes=tuple(found.get("extra-index-url", "").split()),
        find_links=tuple(link.removeprefix("file://") for link in found.get("find-links", "").split()),
        no_index=found.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        trusted_hosts=tuple(found.get("trusted-host", "").split()),
        timeout=timeout if timeout.isdigit() else None,
        proxies=_proxies(found.get("proxy"), environ),
        other_addresses=tuple(environ.get("REPROFARM_DEBIAN_MIRROR", "").split()),
        ca_bundle=_ca_bundle([found.get("cert"), *map(environ.get, CA_VARIABLES)]),
    )


def is_http(address: str) -> bool:
    """Returns whether an address is an HTTP or HTTPS one."""
    return address.lower().startswith(("http://", "https://"))


def without_login(address: str) -> str:
    """Returns an address without its user name and password."""
    parts = urlsplit(address)
    if "@" not in parts.netloc:
        return address
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _pip_variables(environ: Mapping[str, str]) -> dict[str, str]:
    found = {}
    for name, value in environ.items():
        if name.startswith("PIP_"):
            key = name.removeprefix("PIP_").lower().replace("_", "-")
            found[key] = value
    return found


def _uv_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {key: environ[name] for name, key in _UV_VARIABLES.items() if environ.get(name)}


def _proxies(pip_proxy: str | None, environ: Mapping[str, str]) -> dict[str, str]:
    proxies = {}
    if pip_proxy:
        proxies = {"http_proxy": pip_proxy, "https_proxy": pip_proxy}
    for name in PROXY_VARIABLES:
        value = environ.get(name) or environ.get(name.upper())
        if value:
            proxies[name] = value
    return proxies


def _config_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_files(environ: Mapping[str, str]) -> dict[str, str]:
    named_file = environ.get("PIP_CONFIG_FILE", "")
    if named_file == os.devnull:
        return {}
    files = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        Path.home() / ".pip/pip.conf",
        _config_home(environ) / "pip/pip.conf",
        Path(named_file),
    ]
    parser = configparser.RawConfigParser(strict=False)
    for file in files:
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            # The cause quotes the line, which may hold a password.
            raise BadInput(
                "pip's configuration cannot be read", hint="`pip config list` shows why", file=file
            ) from None
    found = {}
    for section in ("global", "install"):
        if parser.has_section(section):
            for key, value in parser.items(section):
                found[key.replace("_", "-")] = value
    return found


def _uv_files(environ: Mapping[str, str]) -> dict[str, str]:
    user_file = Path(environ.get("UV_CONFIG_FILE") or _config_home(environ) / "uv/uv.toml")
    found: dict[str, str] = {}
    for file in (Path("/etc/uv/uv.toml"), user_file):
        try:
            config = tomllib.loads(file.read_text("utf-8-sig"))
        except OSError:
            continue
        except ValueError as error:
            raise BadInput(f"uv's configuration cannot be read: {error}", file=file) from error
        found |= _uv_indexes(config | config.get("pip", {}))
    return found


def _uv_indexes(config: Mapping[str, Any]) -> dict[str, str]:
    """Returns the indexes of a uv.toml under pip's names for them."""
    indexes = [index for index in config.get("index", []) if not index.get("explicit")]
    default = config.get("index-url")
    for index in indexes:
        if index.get("default"):
            default = index["url"]
            break
    extra = [index["url"] for index in indexes if not index.get("default")] + config.get("extra-index-url", [])
    found = {"index-url": default, "extra-index-url": " ".join(extra)}
    return {key: value for key, value in found.items() if value}


def _ca_bundle(named_files: list[str | None]) -> bytes:
    """Joins the named CA files and the system's into one."""
    paths = dict.fromkeys(Path(path) for path in (*named_files, ssl.get_default_verify_paths().cafile) if path)
    bundle = b"\n".join(path.read_bytes() for path in paths if path.is_file() and os.access(path, os.R_OK))
    # Builds get the bundle, and a site may keep its client's key in the same file.
    return _PRIVATE_KEY.sub(b"", bundle)


def _without_address(match: re.Match[str]) -> str:
    """Hides a URL but keeps a package file's name, which says what failed and nothing about the site."""
    name = match[0].partition("?")[0].partition("#")[0].rpartition("/")[2]
    if name.endswith((".whl", ".tar.gz", ".deb")):
        return f"<address>/{name}"
    return "<address>"


def _split_address(address: str) -> SplitResult:
    """Splits a URL, a proxy that is written without a scheme, or a folder, which has no host."""
    if "://" not in address and not address.startswith("/"):
        address = f"//{address}"
    try:
        return urlsplit(address)
    except ValueError:
        return urlsplit("")


def _is_loopback(address: str) -> bool:
    host = _split_address(address).hostname
    if not host:
        return False
    try:
        return host == "::1" or socket.gethostbyname(host).startswith("127.")
    except (OSError, UnicodeError):
        return False


def _private_parts(address: str) -> list[str]:
    """Returns the credential and the host name of an address, if they are long enough to be searched for."""
    parts = _split_address(address)
    credential = parts.password or parts.username or ""
    return [text for text in (credential, unquote(credential), parts.hostname or "") if len(text) >= 4]
