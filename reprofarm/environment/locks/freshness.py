"""Whether the sources still have what a resolution found there. The farm asks them itself, without a container."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.version import Version

from reprofarm.environment.host_settings import is_http
from reprofarm.environment.locks.cache import Listing
from reprofarm.environment.locks.lock import Lock, Locked
from reprofarm.environment.relay.sources import Offer, Sources
from reprofarm.environment.relay.upstream import chunks_of, require_success
from reprofarm.files import digest
from reprofarm.scenario.pins import pin_name

_AT_ONCE = 16
_REFERENCE = re.compile(r"([0-9a-f]{40})[ \t]([^\s\0]+)")


def listings_of(sources: Sources, lock: Lock, asked: Mapping[str, bool]) -> dict[str, Listing]:
    """What changes when a release of these packages is added, replaced or yanked. Raises IndexFault.

    `asked` says for each package whether the index is asked about it.
    """

    def listing(name: str) -> Listing:
        offers = sources.offers(name, _places_of(sources, name, lock.packages[name], asks_the_index=asked[name]))
        files = sorted((offer.file.filename, offer.file.sha256 or "", bool(offer.file.yanked)) for offer in offers)
        return Listing(digest(files), asked[name])

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(asked, pool.map(listing, asked), strict=True))


def has_changed(sources: Sources, name: str, package: Locked, pins: Sequence[str]) -> bool | None:
    """Whether the package's address or folder now gives other content. None if that cannot be told.

    Raises IndexFault.
    """
    if package.origin == "pin":
        address = next((Requirement(pin).url for pin in pins if pin_name(pin) == name), None)
        return _has_changed_at(sources, address or "", package)
    offers = sources.offers(name, _places_of(sources, name, package, asks_the_index=False))
    offers = [offer for offer in offers if offer.version == Version(package.version)]
    if not offers or not package.sha256:
        return None
    return not any(sources.sha256_of_offer(offer) in package.sha256 for offer in offers)


def held_back_by_date(sources: Sources, pins: Collection[str], lock: Lock, as_of: datetime) -> list[str]:
    """A sentence for each of these ranges that has a newer release after `as_of`."""
    notes = []
    for pin in pins:
        name = pin_name(pin)
        package = lock.to_install.get(name)
        if package is None or package.origin != "index":
            continue
        offers = sources.offers(name, sources.public_places(name))
        later = [offer.version for offer in offers if _is_released_after(offer, as_of) and not offer.file.yanked]
        fitting = [version for version in Requirement(pin).specifier.filter(later) if not version.is_prerelease]
        if fitting and max(fitting) > Version(package.version):
            notes.append(
                f"The change's {pin} took {package.version}, as {max(fitting)} was released after `as_of`. "
                "Give the change a later `as_of` to try that release."
            )
    return notes


def _is_released_after(offer: Offer, moment: datetime) -> bool:
    try:
        return datetime.fromisoformat(offer.file.upload_time or "") > moment
    except (ValueError, TypeError):
        return False


def _places_of(sources: Sources, name: str, package: Locked, *, asks_the_index: bool) -> list[str]:
    """A vendor build's name is never looked up on the public index."""
    if package.origin == "wheels":
        return sources.vendor_places(name)
    return sources.public_places(name) if asks_the_index else sources.folders


def _has_changed_at(sources: Sources, address: str, package: Locked) -> bool | None:
    if address.startswith("git+") and package.commit:
        return _has_moved(sources, address.removeprefix("git+"), package.commit)
    if not (is_http(address) and package.sha256):
        return None
    if f"sha256={package.sha256[0]}" in urlsplit(address).fragment:
        return False
    return sources.sha256_at(address) not in package.sha256


def _has_moved(sources: Sources, address: str, commit: str) -> bool | None:
    """Whether the branch or tag in a git address now names another commit."""
    parts = urlsplit(address)
    path, _, reference = parts.path.partition("@")
    if len(reference) >= 7 and commit.startswith(reference):
        return False
    if not is_http(address):
        return None
    listing = parts._replace(path=f"{path.rstrip('/')}/info/refs", query="service=git-upload-pack", fragment="")
    with sources.upstream.open(listing.geturl(), signs_in=False) as (response, _):
        require_success(response)
        said = b"".join(chunks_of(response, decoded=True)).decode(errors="replace")
    names = {prefix + reference for prefix in ("", "refs/", "refs/heads/", "refs/tags/")} if reference else {"HEAD"}
    commits = {found for found, name in _REFERENCE.findall(said) if name.removesuffix("^{}") in names}
    return commit not in commits if commits else None
