"""Finds the user's Debian mirror, and fetches checked packages from it."""

import hashlib
import io
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import requests

from reprofarm.environment.host_settings import HostSettings
from reprofarm.errors import Blocked, FarmFault

Package = dict[str, str]
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def find_mirror() -> str:
    """$REPROFARM_DEBIAN_MIRROR, else the host's own Debian source, else debootstrap's default."""
    mirror = os.environ.get("REPROFARM_DEBIAN_MIRROR") or _mirror_in_apt_sources() or _debootstrap_default()
    if not mirror:
        raise Blocked("no image registry or Debian mirror is known: set REPROFARM_DEBIAN_MIRROR to a mirror's address")
    return mirror.rstrip("/")


def _mirror_in_apt_sources(apt: Path = Path("/etc/apt")) -> str | None:
    files = [apt / "sources.list", *sorted(apt.glob("sources.list.d/*.sources")), *apt.glob("sources.list.d/*.list")]
    text = "\n".join(file.read_text(errors="replace") for file in files if os.access(file, os.R_OK))
    one_line = r"^deb\s+(?:\[.*?\]\s+)?(https?://\S+/debian)/?\s+\S+\s+main\b"
    found = re.search(rf"^URIs:\s+(https?://\S+/debian)/?\s*$|{one_line}", text, re.MULTILINE)
    return (found[1] or found[2]) if found else None


def _debootstrap_default() -> str | None:
    """Ubuntu has no Debian source, but its debootstrap package names one. It is read, not installed."""
    if not shutil.which("apt-get"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "debootstrap"], cwd=folder, capture_output=True, check=False)
        for package in Path(folder).glob("*.deb"):
            content = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=False).stdout
            if found := re.search(rb'^DEF_MIRROR="(https?://[^"]+/debian)"', content, re.MULTILINE):
                return found[1].decode()
    return None


class Mirror:
    def __init__(self, address: str, settings: HostSettings, scratch: Path) -> None:
        self.address, self._settings, self._scratch = address, settings, scratch
        self._session = requests.Session()
        self._session.proxies = {name.removesuffix("_proxy"): value for name, value in settings.proxies.items()}
        self._verify: str | bool = True
        if settings.ca_bundle:
            self._verify = str(scratch / "ca.pem")
            Path(self._verify).write_bytes(settings.ca_bundle)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=3))

    def packages(self, suite: str, architecture: str) -> dict[str, Package]:
        name = f"main/binary-{architecture}/Packages.xz"
        listed = re.search(rf"^ ([0-9a-f]{{64}}) +\d+ {name}$", self._release(suite), re.MULTILINE)
        if not listed:
            raise Blocked(f"the Debian mirror has no {suite} packages for {architecture}")
        index = lzma.decompress(self.fetch(f"dists/{suite}/{name}", listed[1])).decode()
        return {package["Package"]: package for package in _paragraphs(index)}

    def fetch(self, path: str, sha256: str | None = None) -> bytes:
        try:
            response = self._session.get(f"{self.address}/{path}", timeout=120, verify=self._verify)
            response.raise_for_status()
        except requests.RequestException as error:
            cause = error.response.status_code if error.response is not None else type(error).__name__
            raise FarmFault(
                f"the Debian mirror did not serve {path} ({cause}); REPROFARM_DEBIAN_MIRROR names another"
            ) from None
        if sha256 and hashlib.sha256(response.content).hexdigest() != sha256:
            raise FarmFault(f"{path} on the Debian mirror does not match its checksum; the mirror may be mid-update")
        return response.content

    def _release(self, suite: str) -> str:
        """The list of checksums, trusted by Debian's signature where the host can check it, else by HTTPS."""
        if not (KEYRING.exists() and shutil.which("gpgv")):
            if not os.environ.get("REPROFARM_DEBIAN_MIRROR"):
                self.address = re.sub("^http:", "https:", self.address)
            return self.fetch(f"dists/{suite}/InRelease").decode()
        command = ["gpgv", "--keyring", str(KEYRING), "--status-fd", "2", "--output", "-"]
        checked = subprocess.run(
            command, input=self.fetch(f"dists/{suite}/InRelease"), capture_output=True, check=False
        )
        # Debian signs with several keys, and an older keyring knows only some of them.
        if b"[GNUPG:] GOODSIG" not in checked.stderr:
            raise FarmFault(f"the mirror's {suite} release is not signed by a key in {KEYRING}")
        return checked.stdout.decode()


def _paragraphs(index: str) -> Iterator[Package]:
    field = re.compile(r"^(Package|Essential|Depends|Pre-Depends|Provides|Filename|SHA256): (.*)$", re.MULTILINE)
    return (dict(field.findall(paragraph)) for paragraph in index.split("\n\n") if paragraph.strip())


def with_dependencies(names: Iterable[str], packages: dict[str, Package]) -> list[Package]:
    """Takes the first real alternative of each dependency, unless one is already provided."""
    chosen: dict[str, Package] = {}
    provided: set[str] = set()
    wanted = [[name] for name in names]
    for alternatives in wanted:
        if provided.intersection(alternatives):
            continue
        name = next((name for name in alternatives if name in packages), None)
        if name is None:
            raise Blocked(f"the Debian mirror has no package {alternatives[0]}")
        package = chosen[name] = packages[name]
        provided.update([name], *_relations(package.get("Provides", "")))
        wanted += _relations(package.get("Pre-Depends", "")) + _relations(package.get("Depends", ""))
    return list(chosen.values())


def _relations(field: str) -> list[list[str]]:
    return [re.findall(r"(?:^|\|)\s*([^\s:(|]+)", relation) for relation in field.split(",") if relation.strip()]


def data_archive(deb: bytes) -> io.BytesIO:
    """The compressed tar of a package's files. A .deb is an `ar` archive with 60-byte member headers."""
    offset = len(b"!<arch>\n")
    while offset < len(deb):
        size = int(deb[offset + 48 : offset + 58])
        if deb.startswith(b"data.tar", offset):
            return io.BytesIO(deb[offset + 60 : offset + 60 + size])
        offset += 60 + size + size % 2
    raise FarmFault("a package from the Debian mirror holds no files")
