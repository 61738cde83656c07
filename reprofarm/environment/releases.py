"""A package's releases, from the sources that a build would install it from. Runs none of their code."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from reprofarm.environment.relay.pages import ListedFile
from reprofarm.environment.relay.sources import Sources
from reprofarm.errors import IndexFault
from reprofarm.value import Value


class Release(Value, frozen=True):
    version: Version
    is_yanked: bool = False  # every file of it
    pythons: frozenset[str] = frozenset({""})  # its files' `requires-python`

    def runs_on(self, python: str) -> bool:
        """A requirement that cannot be read is left to the installer."""
        with suppress(InvalidSpecifier, InvalidVersion):
            return any(SpecifierSet(each).contains(python, prereleases=True) for each in self.pythons)
        return True


def public_releases(package: str, pool_wheels: Sequence[str] = ()) -> list[Release]:
    """Oldest first, by canonical name. Raises FarmFault if a source fails, since a list with holes would mislead."""
    sources = Sources(pool_wheels)
    return [
        release for release in _releases(package, sources, sources.public_places(package)) if not release.version.local
    ]


def vendor_releases(package: str, pool_wheels: Sequence[str]) -> list[Release]:
    """From the pool's `wheels` alone."""
    sources = Sources(pool_wheels)
    return _releases(package, sources, sources.vendor_places(package))


def _releases(package: str, sources: Sources, places: Sequence[str]) -> list[Release]:
    try:
        with closing(sources.upstream):
            offers = sources.offers(package, places)
    except IndexFault as fault:
        raise IndexFault(f"an index did not list the releases: {fault}") from None
    files: dict[Version, list[ListedFile]] = defaultdict(list)
    for offer in offers:
        files[offer.version].append(offer.file)
    return [
        Release(version, all(file.yanked for file in its), frozenset(file.requires_python or "" for file in its))
        for version, its in sorted(files.items())
    ]
