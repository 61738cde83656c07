"""Finds the user's Debian mirror, and fetches packages from it with their checksums verified."""

import hashlib
import io
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import requests

from reprofarm.environment.host_settings import HostSettings
from reprofarm.environment.relay.upstream import address_for_log
from reprofarm.errors import Blocked, FarmFault
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

DebianPackage = dict[str, str]  # the fields of one paragraph of a Packages file

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_APT_SOURCE = re.compile(
    r"^URIs:\s+(https?://\S+/debian)/?\s*$"  # in a .sources file
    r"|^deb\s+(?:\[.*?\]\s+)?(https?://\S+/debian)/?\s+\S+\s+main\b",  # in a .list file
    re.MULTILINE,
)
_DEBOOTSTRAP_MIRROR = re.compile(rb'^DEF_MIRROR="(https?://[^"]+/debian)"', re.MULTILINE)
_FIELD = re.compile(r"^(Package|Essential|Depends|Pre-Depends|Provides|Filename|SHA256): (.*)$", re.MULTILINE)


def find_mirror() -> str:
    """Returns $REPROFARM_DEBIAN_MIRROR, or else the host's own Debian source, or else debootstrap's default."""
    mirror = os.environ.get("REPROFARM_DEBIAN_MIRROR") or _mirror_in_apt_sources() or _debootstrap_default()
    if not mirror:
        raise Blocked(
            "no image registry or Debian mirror is known", hint="set REPROFARM_DEBIAN_MIRROR to a mirror's address"
        )
    logger.debug("the Debian mirror is %s", address_for_log(mirror))
    return mirror.rstrip("/")


def _mirror_in_apt_sources() -> str | None:
    apt = Path("/etc/apt")
    files = [apt / "sources.list", *sorted(apt.glob("sources.list.d/*.sources")), *apt.glob("sources.list.d/*.list")]
    text = "\n".join(file.read_text(errors="replace") for file in files if os.access(file, os.R_OK))
    source = _APT_SOURCE.search(text)
    if source is None:
        return None
    return source[1] or source[2]


def _debootstrap_default() -> str | None:
    """Returns the mirror that the host's debootstrap package names. The package is read, not installed.

    This is for Ubuntu, whose apt sources name no Debian mirror. The farm has no address of its own built in.
    """
    if not shutil.which("apt-get"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        download = subprocess.run(["apt-get", "download", "debootstrap"], cwd=folder, capture_output=True, check=False)
        logger.debug("ran `apt-get download debootstrap`, to find a mirror: exit code %s", download.returncode)
        for package in Path(folder).glob("*.deb"):
            content = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=False).stdout
            if found := _DEBOOTSTRAP_MIRROR.search(content):
                return found[1].decode()
    return None


class Mirror:
    """A Debian mirror, reached with the host's proxies and CA bundle."""

    def __init__(self, address: str, settings: HostSettings, scratch: Path) -> None:
        """`scratch` is a folder for the CA bundle, which requests takes only as a file."""
        self._address = address
        self._session = requests.Session()
        self._session.proxies = {name.removesuffix("_proxy"): value for name, value in settings.proxies.items()}
        self._verify: str | bool = True
        if settings.ca_bundle:
            self._verify = str(scratch / "ca.pem")
            Path(self._verify).write_bytes(settings.ca_bundle)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=3))

    def packages(self, suite: str, architecture: str) -> dict[str, DebianPackage]:
        """Returns the packages of a suite's main component, by name."""
        path = f"main/binary-{architecture}/Packages.xz"
        checksum = re.search(rf"^ ([0-9a-f]{{64}}) +\d+ {path}$", self._release(suite), re.MULTILINE)
        if not checksum:
            raise Blocked(f"the Debian mirror has no {suite} packages for {architecture}")
        index = lzma.decompress(self.fetch(f"dists/{suite}/{path}", checksum[1])).decode()
        packages = [dict(_FIELD.findall(paragraph)) for paragraph in index.split("\n\n") if paragraph.strip()]
        return {package["Package"]: package for package in packages}

    def fetch(self, path: str, sha256: str | None = None) -> bytes:
        """Downloads a file of the mirror, and checks it if a checksum is given."""
        try:
            response = self._session.get(f"{self._address}/{path}", timeout=120, verify=self._verify)
            response.raise_for_status()
        except requests.RequestException as error:
            cause = type(error).__name__
            if error.response is not None:
                cause = str(error.response.status_code)
            # The cause quotes the mirror's or the proxy's address, which may hold a password.
            raise FarmFault(
                f"the Debian mirror did not serve {path} ({cause})", hint="REPROFARM_DEBIAN_MIRROR names another"
            ) from None
        logger.debug("fetched %s from the Debian mirror: %s bytes", path, len(response.content))
        if sha256 and hashlib.sha256(response.content).hexdigest() != sha256:
            raise FarmFault(f"{path} on the Debian mirror does not match its checksum; the mirror may be mid-update")
        return response.content

    def _release(self, suite: str) -> str:
        """Returns the suite's list of checksums, trusted by its signature if the host can check one, else by HTTPS."""
        path = f"dists/{suite}/InRelease"
        if not (_KEYRING.exists() and shutil.which("gpgv")):
            logger.debug("the release's signature is not checked, as the host lacks gpgv or %s", _KEYRING)
            if not os.environ.get("REPROFARM_DEBIAN_MIRROR"):
                self._address = re.sub("^http:", "https:", self._address)
            return self.fetch(path).decode()
        command = ["gpgv", "--keyring", str(_KEYRING), "--status-fd", "2", "--output", "-"]
        gpgv = subprocess.run(command, input=self.fetch(path), capture_output=True, check=False)
        # One good signature is enough: Debian signs with several keys, and an older keyring knows only some of them.
        if b"[GNUPG:] GOODSIG" not in gpgv.stderr:
            raise FarmFault(f"the mirror's {suite} release is not signed by a key in {_KEYRING}")
        return gpgv.stdout.decode()


def with_dependencies(names: Iterable[str], packages: dict[str, DebianPackage]) -> list[DebianPackage]:
    """Returns these packages and all that they depend on.

    Of a dependency's alternatives it takes the first that the mirror has, unless one is provided already.
    """
    chosen: dict[str, DebianPackage] = {}
    provided: set[str] = set()
    wanted = deque([name] for name in names)
    while wanted:
        alternatives = wanted.popleft()
        if provided.intersection(alternatives):
            continue
        available = [name for name in alternatives if name in packages]
        if not available:
            raise Blocked(f"the Debian mirror has no package {alternatives[0]}")
        name = available[0]
        package = packages[name]
        chosen[name] = package
        provided.update([name], *_relations(package.get("Provides", "")))
        wanted += _relations(package.get("Pre-Depends", ""))
        wanted += _relations(package.get("Depends", ""))
    return list(chosen.values())


def _relations(field: str) -> list[list[str]]:
    """Returns the names of the alternatives of each relation in a field such as `a | b (>= 2), c`."""
    return [re.findall(r"(?:^|\|)\s*([^\s:(|]+)", relation) for relation in field.split(",") if relation.strip()]


def data_archive(deb: bytes) -> io.BytesIO:
    """Returns the compressed tar of a package's files. A .deb is an `ar` archive with 60-byte member headers."""
    offset = len(b"!<arch>\n")
    while offset < len(deb):
        size = int(deb[offset + 48 : offset + 58])
        if deb.startswith(b"data.tar", offset):
            return io.BytesIO(deb[offset + 60 : offset + 60 + size])
        offset += 60 + size + size % 2
    raise FarmFault("a package from the Debian mirror holds no files")
