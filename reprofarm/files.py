"""Small file helpers: the farm's cache folder, content digests and atomic writes."""

import hashlib
import os
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec
from platformdirs import user_cache_path


def cache_folder(name: str) -> Path:
    """Returns a folder for what can be worked out again, and makes it. All this user's workspaces share it."""
    folder = Path(os.environ.get("REPROFARM_CACHE") or user_cache_path("reprofarm")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def named_lock(key: str) -> AbstractContextManager[object]:
    """Returns the lock with this name, which only one of this user's threads and processes can hold at a time."""
    from filelock import FileLock  # it imports asyncio, which a run that builds nothing does not need

    return FileLock(cache_folder("locks") / key)


def digest(*parts: object) -> str:
    """Returns a short, stable name for JSON-like content. The order of a Value's fields counts."""
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:20]


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that readers see the old content or the new, and never a part."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def human_size(size: float) -> str:
    """Returns a number of bytes in decimal units, such as "3.4 GB"."""
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    if size >= 1e6:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e3:.0f} kB"
