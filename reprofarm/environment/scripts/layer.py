"""Sends a script's answer to the farm, followed by the changed files as a layer of an image."""

from __future__ import annotations

import json
import os
import sys
import tarfile
from collections.abc import Collection

from .records import folders_above

_MAX_BYTES = 128 * 2**20  # a larger layer is no faster to load than to commit, and would pass through memory


def send_answer(content: object, changed: Collection[str] | None = None) -> None:
    """Prints `content` as JSON, and then a layer of the `changed` paths, which were written or removed.

    Without `changed`, or if the layer would be too large, none is sent, and the farm commits the container instead.
    """
    out = sys.stdout.buffer
    sys.stdout.flush()
    out.write(b"\n\0reprofarm\0" + json.dumps(content).encode() + b"\n")
    if changed is not None:
        present, removed = _present_and_removed(changed)
        if sum(os.lstat(path).st_size for path in present) <= _MAX_BYTES:
            _write_layer(present, removed)
    out.flush()


def _write_layer(present: list[str], removed: list[str]) -> None:
    """Prints a tar of the present paths, with a whiteout entry for each removed one."""
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT, bufsize=2**16) as layer:
        for path in present:
            _add(layer, path)
        for path in removed:
            folder, name = os.path.split(path)
            layer.addfile(tarfile.TarInfo(f"{folder}/.wh.{name}".lstrip("/")))


def _present_and_removed(changed: Collection[str]) -> tuple[list[str], list[str]]:
    """Divides the changed paths, and the folders above them, into those that exist and those that do not.

    It lists each folder, because on fuse-overlayfs one that was removed and made again finds its old files by name.
    """
    above = folders_above(changed)
    listings = {"": set(os.listdir("/"))}
    present = []
    removed = []
    for path in sorted({*changed, *above}):
        folder, _, name = path.rpartition("/")
        if name in listings.get(folder, ()):
            present.append(path)
            if path in above and os.path.isdir(path):
                listings[path] = set(os.listdir(path))
        elif folder in listings:  # else the folder's own whiteout covers it
            removed.append(path)
    return present, removed


def _add(layer: tarfile.TarFile, path: str) -> None:
    entry = layer.gettarinfo(path)
    entry.mtime = int(entry.mtime)  # as bytecode records it
    if entry.isfile():
        with open(path, "rb") as content:
            layer.addfile(entry, content)
    else:
        layer.addfile(entry)
