"""The last resolution of each change, kept in the user's cache folder, away from the scenario."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from reprofarm.environment.locks.lock import Lock
from reprofarm.files import cache_folder, digest, write_atomically
from reprofarm.value import Value


class Listing(Value, frozen=True):
    """What the sources listed for one package when it was resolved."""

    digest: str
    asks_the_index: bool  # if not, only folders and the pool's `wheels` were read


class Resolution(Value, frozen=True):
    lock: Lock
    day: str = ""
    listings: dict[str, Listing] = {}  # of the packages whose new releases would change the answer
    notes: tuple[str, ...] = ()


def recall(setup_lock: Path, key: str) -> Resolution | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((_folder(setup_lock) / f"{key}.json").read_bytes(), type=Resolution)
    return None


def remember(setup_lock: Path, key: str, resolution: Resolution) -> None:
    folder = _folder(setup_lock)
    folder.mkdir(exist_ok=True)
    write_atomically(folder / f"{key}.json", msgspec.json.encode(resolution))


def forget_changes(setup_lock: Path) -> None:
    """Makes every change of the setup with this lock file resolve again."""
    shutil.rmtree(_folder(setup_lock), ignore_errors=True)


def _folder(setup_lock: Path) -> Path:
    return cache_folder("changes") / digest(str(setup_lock.absolute()))
