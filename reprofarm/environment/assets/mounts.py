"""From a setup's model addresses to folders that a runner can mount, at the revisions in its lock."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from reprofarm.environment.assets.cache import ensure_cached
from reprofarm.environment.assets.listing import parse_address
from reprofarm.environment.locks.lock import Lock, read_lock, write_lock
from reprofarm.files import digest, named_lock
from reprofarm.progress import Progress
from reprofarm.value import Value


class FetchedAsset(Value, frozen=True):
    path: str  # a folder of real files that anyone may read
    revision: str  # the commit


def fetch_assets(
    addresses: Iterable[str], lock_file: Path, *, may_write_lock: bool, progress: Progress
) -> dict[str, FetchedAsset]:
    """By address. Raises Blocked if a model is missing, gated or too large, and FarmFault if its hub fails."""
    fetched = {}
    for address in dict.fromkeys(addresses):
        model, pinned = parse_address(address), (read_lock(lock_file) or Lock()).assets.get(address)
        folder = ensure_cached(replace(model, revision=pinned or model.revision), progress)
        fetched[address] = FetchedAsset(str(folder), folder.name)
        if may_write_lock and pinned != folder.name:
            _pin(lock_file, address, folder.name, progress)
    return fetched


def _pin(lock_file: Path, address: str, commit: str, progress: Progress) -> None:
    with named_lock(digest(str(lock_file))):
        lock = read_lock(lock_file) or Lock()
        if lock.assets.get(address) == commit:
            return
        try:
            write_lock(lock_file, replace(lock, assets=dict(sorted({**lock.assets, address: commit}.items()))))
        except OSError as error:
            progress.note(f"{lock_file} could not be written ({error.strerror}), so {address} is not pinned.")
