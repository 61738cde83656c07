"""The host's index, proxy and CA settings: read for a build, and kept out of everything stored."""

import configparser
import os
import re
import socket
import ssl
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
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
        proxies = [value for name, value in self.proxies.items() if name != "no_proxy"]
        every = (self.index, *self.extra_indexes, *self.find_links, *self.other_addresses, *proxies)
        return [address for address in every if address]

    @property
    def timeout_seconds(self) -> int:
        return int(self.timeout or 0) or _TIMEOUT_SECONDS

    @property
    def build_network(self) -> str:
        """The network of a build that is granted one: the host's own only if an index or a proxy is on loopback."""
        local = any(_is_loopback(address) for address in self.addresses)
        return os.environ.get("REPROFARM_BUILD_NETWORK") or ("host" if local else "bridge")

    def variables(self, ca_path: str) -> dict[str, str]:
        """The settings as uv, pip, apt, git and curl read them."""
        extra, trusted = " ".join(self.extra_indexes), " ".join(self.trusted_hosts)
        variables = {
            "UV_DEFAULT_INDEX": self.index,
            "PIP_INDEX_URL": self.index,
            "UV_EXTRA_INDEX_URL": extra,
            "PIP_EXTRA_INDEX_URL": extra,
            "UV_INDEX_STRATEGY": extra and "unsafe-best-match",  # pip's way, which such settings were written for
            "UV_INSECURE_HOST": trusted,
            "PIP_TRUSTED_HOST": trusted,
            "UV_HTTP_TIMEOUT": self.timeout,
            "PIP_DEFAULT_TIMEOUT": self.timeout,
            **self.proxies,
            **{name.upper(): value for name, value in self.proxies.items()},
            **dict.fromkeys(CA_VARIABLES, ca_path if self.ca_bundle else None),
        }
        return {name: value for name, value in variables.items() if value}

    def redact(self, text: str) -> str:
        """Removes addresses and credentials from a tool's output."""
        text = _URL.sub(_without_address, text)
        for address in self.addresses:
            for secret in _secrets(address):
                text = text.replace(secret, "<hidden>")
        return text


def read_host_settings(environ: Mapping[str, str] = os.environ) -> HostSettings:
    """Variables win over files, and uv's settings over pip's."""
    pip_variables = {name[4:].lower().replace("_", "-"): v for name, v in environ.items() if name.startswith("PIP_")}
    uv_variables = {key: environ[name] for name, key in _UV_VARIABLES.items() if environ.get(name)}
    found = {**_pip_files(environ), **_uv_files(environ), **pip_variables, **uv_variables}
    proxies = dict.fromkeys(("http_proxy", "https_proxy"), found["proxy"]) if found.get("proxy") else {}
    proxies |= {name: value for name in PROXY_VARIABLES if (value := environ.get(name) or environ.get(name.upper()))}
    timeout = found.get("timeout") or found.get("default-timeout") or ""
    return HostSettings(
        index=found.get("index-url") or None,
        extra_indexes=tuple(found.get("extra-index-url", "").split()),
        find_links=tuple(link.removeprefix("file://") for link in found.get("find-links", "").split()),
        no_index=found.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        trusted_hosts=tuple(found.get("trusted-host", "").split()),
        timeout=timeout if timeout.isdigit() else None,
        proxies=proxies,
        other_addresses=tuple(environ.get("REPROFARM_DEBIAN_MIRROR", "").split()),
        ca_bundle=_ca_bundle([found.get("cert"), *map(environ.get, CA_VARIABLES)]),
    )


def is_http(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def without_login(address: str) -> str:
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if "@" in parts.netloc else address


def _config_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_files(environ: Mapping[str, str]) -> dict[str, str]:
    named = environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return {}
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    for file in (*files, _config_home(environ) / "pip/pip.conf", Path(named)):
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            raise BadInput("pip's configuration cannot be read; `pip config list` shows why", file=file) from None
    sections = [section for section in ("global", "install") if parser.has_section(section)]
    return {key.replace("_", "-"): value for section in sections for key, value in parser.items(section)}


def _uv_files(environ: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in (Path("/etc/uv/uv.toml"), Path(environ.get("UV_CONFIG_FILE") or _config_home(environ) / "uv/uv.toml")):
        try:
            config = tomllib.loads(file.read_text("utf-8-sig"))
        except OSError:
            continue
        except ValueError as error:
            raise BadInput(f"uv's configuration cannot be read: {error}", file=file) from None
        config |= config.get("pip", {})
        indexes = [index for index in config.get("index", []) if not index.get("explicit")]
        default = next((index["url"] for index in indexes if index.get("default")), config.get("index-url"))
        extra = [index["url"] for index in indexes if not index.get("default")] + config.get("extra-index-url", [])
        found |= {key: value for key, value in (("index-url", default), ("extra-index-url", " ".join(extra))) if value}
    return found


def _ca_bundle(named: list[str | None]) -> bytes:
    paths = dict.fromkeys(Path(path) for path in (*named, ssl.get_default_verify_paths().cafile) if path)
    bundle = b"\n".join(path.read_bytes() for path in paths if path.is_file() and os.access(path, os.R_OK))
    # Builds get the bundle, and a site may keep its client's key in the same file.
    return _PRIVATE_KEY.sub(b"", bundle)


def _without_address(match: re.Match[str]) -> str:
    """Keeps a package file's name, which says what failed and nothing about the site."""
    name = match[0].partition("?")[0].partition("#")[0].rpartition("/")[2]
    return f"<address>/{name}" if name.endswith((".whl", ".tar.gz", ".deb")) else "<address>"


def _parts(address: str) -> SplitResult:
    """A proxy is often written without a scheme. A folder has no host."""
    try:
        return urlsplit(address if "://" in address or address.startswith("/") else f"//{address}")
    except ValueError:
        return urlsplit("")


def _is_loopback(address: str) -> bool:
    host = _parts(address).hostname
    try:
        return bool(host) and (host == "::1" or socket.gethostbyname(str(host)).startswith("127."))
    except (OSError, UnicodeError):
        return False


def _secrets(address: str) -> Iterator[str]:
    parts = _parts(address)
    credential = parts.password or parts.username or ""
    yield from (text for text in (credential, unquote(credential), parts.hostname or "") if len(text) >= 4)
