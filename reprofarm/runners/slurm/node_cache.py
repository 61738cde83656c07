"""What jobs have seen of the nodes. It is kept on disk, since a busy node cannot be looked at."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from reprofarm.files import cache_folder, digest, write_atomically
from reprofarm.runners.slurm.cluster import Node
from reprofarm.runners.slurm.offers import Sighting
from reprofarm.value import Value


class _Kept(Value, frozen=True):
    when: float = 0
    sighting: Sighting | None = None


class Sightings:
    """One holds until the node's GRES changes, or it or its slurmd restarts."""

    def __init__(self, root: str) -> None:
        self._root = root

    def of(self, node: Node) -> Sighting | None:
        return self._read(node).sighting

    def when(self, node: Node) -> float:
        """When it was last tried, or 0."""
        return self._read(node).when

    def keep(self, node: Node, sighting: Sighting | None) -> None:
        """A view of some cards does not replace one of all."""
        earlier = self.of(node)
        if sighting is None or (sighting.is_partial and earlier and not earlier.is_partial):
            sighting = earlier
        with suppress(OSError):
            write_atomically(self._file(node), msgspec.json.encode(_Kept(time.time(), sighting)))

    def _read(self, node: Node) -> _Kept:
        try:
            return msgspec.json.decode(self._file(node).read_bytes(), type=_Kept)
        except (OSError, msgspec.DecodeError):
            return _Kept()

    def _file(self, node: Node) -> Path:
        return cache_folder("slurm-nodes") / digest(self._root, node.name, node.gres, node.started)
