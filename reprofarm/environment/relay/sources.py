"""Where packages come from, as the farm sees it: the host's indexes and links, and the pool's `wheels`."""

import os
import re
import subprocess
import threading
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

import msgspec
from msgspec.structs import replace
from packaging.version import Version
from urllib3 import BaseHTTPResponse
from uv import find_uv_bin

from reprofarm.environment.host_settings import HostSettings, is_http, read_host_settings, without_login
from reprofarm.environment.relay.downloads import (
    Download,
    cached_file,
    remember_sha256,
    remembered_sha256,
    sha256_of_local,
)
from reprofarm.environment.relay.pages import JSON_PAGE, WEB_PAGE, ListedFile, Page, read_page, version_of
from reprofarm.environment.relay.upstream import BadAnswer, Upstream, chunks_of, is_missing, require_success
from reprofarm.errors import FarmFault
from reprofarm.files import cache_folder, digest, write_atomically

_UV = find_uv_bin()  # at import, as its first call is not safe beside other threads
_ASKING_UV = threading.Lock()
_ACCEPT = f"{JSON_PAGE}, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"


class Offer(NamedTuple):
    """One file of a package that a source has now."""

    version: Version
    file: ListedFile
    page: str  # the address of the page, or the folder, that lists it

    @property
    def place(self) -> str:
        """Its whole address, or its path on this machine."""
        return urljoin(self.page, self.file.url) if is_http(self.page) else os.path.join(self.page, self.file.url)


class Sources:
    """Reads each page once, so that one build sees one state of the index."""

    def __init__(self, pool_wheels: Sequence[str] = ()) -> None:
        settings = read_host_settings()
        self.settings: HostSettings = replace(settings, other_addresses=(*settings.other_addresses, *pool_wheels))
        self.pool_wheels = pool_wheels
        self.upstream = Upstream(self.settings)
        self._pages: dict[str, Page | None] = {}

    @property
    def index(self) -> str:
        if self.settings.index:
            return self.settings.index
        with _ASKING_UV:
            return _default_index()

    @property
    def pool_folders(self) -> list[str]:
        return [source for source in self.pool_wheels if "://" not in source]

    @property
    def folders(self) -> list[str]:
        """The host's and the pool's folders of wheels."""
        return [*(link for link in self.settings.find_links if not is_http(link)), *self.pool_folders]

    def public_places(self, package: str) -> list[str]:
        """The pages and folders that an ordinary pin is looked up in."""
        return [*self._project_pages(package), *self.settings.find_links, *self.pool_folders]

    def vendor_places(self, package: str) -> list[str]:
        """The pages and folders that a vendor build is looked up in."""
        return [project_page(source, package) if "://" in source else source for source in self.pool_wheels]

    def offers(self, package: str, places: Sequence[str]) -> list[Offer]:
        """The package's files at these pages and folders. Raises IndexFault."""
        offers = []
        for place in places:
            page = self.page(place) if is_http(place) else _folder_as_page(place)
            if page is None:
                continue
            for file in page.files:
                if version := version_of(file.filename, package):
                    offers.append(Offer(version, file, page.address))
        return offers

    def page(self, address: str) -> Page | None:
        """None if there is no such page. Raises IndexFault."""
        if address not in self._pages:
            self._pages[address] = self._fetch_page(address)
        return self._pages[address]

    def narrow_to(self, package: str, hashes: Collection[str]) -> None:
        """Leaves only the files with these hashes on the package's pages. Raises IndexFault.

        That much is remembered, so installing the same files again asks no index.
        """
        addresses = list(filter(is_http, self._project_pages(package)))
        note = cache_folder("listings") / digest(addresses, sorted(hashes))
        try:
            pages = msgspec.json.decode(note.read_bytes(), type=list[Page])
        except (OSError, msgspec.DecodeError):
            pages = [_with_only(self.page(address), hashes) for address in addresses]
            if not any(page.files for page in pages):
                return
            write_atomically(note, msgspec.json.encode(pages))
        self._pages.update(zip(addresses, pages, strict=True))

    def sha256_of_offer(self, offer: Offer) -> str | None:
        if offer.file.sha256:
            return offer.file.sha256
        return self.sha256_at(offer.place) if is_http(offer.place) else sha256_of_local(Path(offer.place))

    def sha256_at(self, address: str, *, must_keep: bool = False) -> str | None:
        """The hash of the file that is there now, or None if there is none. Raises IndexFault.

        The file is downloaded unless the server's headers show it to be one that was seen before.
        """
        with self.upstream.open(address) as (response, _):
            if is_missing(response):
                return None
            require_success(response)
            version = version_of_response(address, response)
            known = remembered_sha256(version) if version else None
            if known and (not must_keep or cached_file(known)):
                return known
            download = Download(chunks_of_package(response))
            deque(download, maxlen=0)
        if version and download.sha256:
            remember_sha256(version, download.sha256)
        return download.sha256

    def _project_pages(self, package: str) -> list[str]:
        indexes = [] if self.settings.no_index else [self.index, *self.settings.extra_indexes]
        return [project_page(index, package) for index in indexes]

    def _fetch_page(self, address: str) -> Page | None:
        headers = {"Accept": _ACCEPT, "Accept-Encoding": "gzip", "Cache-Control": "max-age=0"}
        with self.upstream.open(address, headers=headers) as (response, final_address):
            if is_missing(response) or self._is_missing_from_a_bucket(address, response):
                return None
            require_success(response)
            content = b"".join(chunks_of(response, decoded=True))
            return read_page(content, response.headers.get("Content-Type", ""), final_address)

    def _is_missing_from_a_bucket(self, address: str, response: BaseHTTPResponse) -> bool:
        """A further index that is served from an object store, as PyTorch's is, answers 403 for what it lacks."""
        is_further = any(address.startswith(index.rstrip("/")) for index in self.settings.extra_indexes)
        return response.status == 403 and is_further


def project_page(index: str, package: str) -> str:
    parts = urlsplit(index)
    return parts._replace(path=f"{parts.path.rstrip('/')}/{package}/").geturl()


def chunks_of_package(response: BaseHTTPResponse) -> Iterator[bytes]:
    """The body of a response that should hold a package file. Raises IndexFault for an error or a web page."""
    require_success(response)
    chunks = chunks_of(response)
    first = next(chunks, b"")
    # The content decides, as some servers call every file HTML.
    if response.status == 200 and first.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise BadAnswer(WEB_PAGE)
    return chain([first], chunks)


def version_of_response(address: str, response: BaseHTTPResponse) -> object:
    """What changes whenever the file does, or None if the server gives no such sign."""
    etag, modified, now = (response.headers.get(name) for name in ("ETag", "Last-Modified", "Date"))
    # Many ETags are made of the time and the size, and within one second a file can change again unnoticed.
    with suppress(ValueError, TypeError):
        if modified and now and (parsedate_to_datetime(now) - parsedate_to_datetime(modified)).total_seconds() < 2:
            return None
    return (address, etag, modified, response.headers.get("Content-Length")) if etag or modified else None


def _with_only(page: Page | None, hashes: Collection[str]) -> Page:
    if page is None:
        return Page([])
    return Page([file for file in page.files if file.sha256 in hashes], without_login(page.address))


def _folder_as_page(place: str) -> Page | None:
    folder = place.removeprefix("file://")
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return None
    return Page([ListedFile(filename=unquote(name), url=name) for name in names], folder)


@cache
def _default_index() -> str:
    """uv does the installing, so its default is the one that counts."""
    usage = subprocess.run([_UV, "pip", "compile", "--help"], capture_output=True, text=True).stdout
    if found := re.search(r"--default-index[^(]*\(by\s+default:\s+<?(https://[^\s>)]+)", usage):
        return found[1]
    raise FarmFault("uv does not say which index is its default; name yours in PIP_INDEX_URL")
