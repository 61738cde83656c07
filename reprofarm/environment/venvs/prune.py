"""Frees the disk that the process runner's environments and wheels take."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from reprofarm.environment.images.prune import Trimmed
from reprofarm.environment.usage import claimed, last_used
from reprofarm.environment.venvs.layers import WHEELS, Layer, layers_folder, wheel_cache
from reprofarm.sandbox.confine.supervisor import remove_folder


def trim_venvs(budget: int, preview: bool) -> Trimmed:
    """The least recently used first. A file that several share counts once, and is freed with the last."""
    layers = sorted(map(Layer, os.listdir(layers_folder())), key=lambda layer: last_used(layer.name))
    files = {layer: _sizes(layer.folder) for layer in layers}
    users = Counter(inode for sizes in files.values() for inode in sizes)
    size, freed, removed = sum({i: n for sizes in files.values() for i, n in sizes.items()}.values()), 0, []
    for layer in layers:
        if size - freed > budget and (_is_free(layer) if preview else layer.remove()):
            users.subtract(files[layer].keys())
            freed += sum(length for inode, length in files[layer].items() if not users[inode])
            removed.append(layer.name)
    return Trimmed(size, freed, len(removed), tuple(removed))


def trim_wheel_caches(budget: int, preview: bool) -> Trimmed:
    """All or nothing. The environments keep the files that they use."""
    folders = [wheel_cache(is_confined) for is_confined in (True, False)]
    size = sum(sum(_sizes(folder).values()) for folder in folders)
    with claimed(WHEELS) as is_free:
        if size <= budget or not is_free:
            return Trimmed(size, 0, 0, (), not is_free)
        for folder in () if preview else folders:
            remove_folder(str(folder))
    return Trimmed(size, size, 1, ())


def _is_free(layer: Layer) -> bool:
    with claimed(layer.name) as is_free:
        return is_free


def _sizes(folder: Path) -> dict[int, int]:
    """By inode."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sizes
