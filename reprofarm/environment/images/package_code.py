"""Which packages run code of their own while an image is built.

Such code can change any file of the image, so the image may serve as a start only for locks that hold the same package.
The farm tells from the files that it handed over, as the container's own word cannot be trusted once that code has run.
"""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import InvalidVersion, Version

from reprofarm.environment.locks.lock import Lock, Locked
from reprofarm.environment.relay.downloads import cached_file
from reprofarm.environment.relay.pages import version_of
from reprofarm.environment.relay.routes import Relay

# What Python runs as it starts, what takes its place, and data that lands anywhere else in the prefix.
_RUNS_AT_START = re.compile(
    r"([^/]+\.data/(purelib|platlib)/)?([^/]+\.pth$|(site|user)customize[./])"
    r"|[^/]+\.data/(scripts/python|data/(?!share/|etc/|include/))"
)
_REPLACES_PYTHON = re.compile(rb"^\s*python[\d.]*\s*=", re.MULTILINE)


def packages_with_code(relay: Relay, packages: Mapping[str, Locked]) -> list[str]:
    """Those of the packages just installed that were built from source, or that have start-up code."""
    return [name for name, package in packages.items() if not _is_inert(relay, name, package)]


def has_run_other_sources(relay: Relay, lock: Lock) -> bool:
    """Whether resolving fetched, and so may have run, a source package that did not end up in the lock."""
    locked = {sha256 for package in lock.to_install.values() for sha256 in package.sha256}
    return any(not name.endswith(".whl") and sha256 not in locked for name, sha256 in relay.served_files())


def _is_inert(relay: Relay, name: str, package: Locked) -> bool:
    if package.origin == "pin" and not package.sha256:
        return False
    files = list(_files_of(relay, name, package))
    return bool(files) and all(path and filename.endswith(".whl") and _is_plain_wheel(path) for filename, path in files)


def _files_of(relay: Relay, name: str, package: Locked) -> Iterator[tuple[str, Path | None]]:
    """The name and the place on this machine of every file that the package can have been installed from."""
    try:
        version = Version(package.version)
    except InvalidVersion:
        return
    for filename, sha256 in relay.served_files():
        if sha256 in package.sha256 or version_of(filename, name) == version:
            yield filename, cached_file(sha256)
    if package.origin != "pin":
        for offer in relay.sources.offers(name, relay.sources.folders):
            if offer.version.public == version.public:
                yield offer.file.filename, Path(offer.place)


def _is_plain_wheel(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as wheel:
            names = wheel.namelist()
            if any(_RUNS_AT_START.match(os.path.normpath(name)) for name in names):
                return False
            lists = [name for name in names if name.endswith(".dist-info/entry_points.txt")]
            return not any(_REPLACES_PYTHON.search(wheel.open(name).read(2**20)) for name in lists)
    except (OSError, zipfile.BadZipFile, NotImplementedError):
        return False
