"""The cached virtual environments. Each is named by its parent and its content, built once, and then only read."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from reprofarm.environment.inventory import Inventory
from reprofarm.environment.usage import ImageLocks, claimed
from reprofarm.files import cache_folder, digest, named_lock, write_atomically
from reprofarm.sandbox.confine.supervisor import remove_folder
from reprofarm.value import Value

VENV = "/reprofarm/venv"  # where a confined command finds its environment
WHEELS = "venv-wheels"  # the name under which builds hold the wheel cache
_PREFIX = "venv:"


class Layer(Value, frozen=True):
    key: str

    @property
    def name(self) -> str:
        return _PREFIX + self.key

    @property
    def folder(self) -> Path:
        return layers_folder() / self.key

    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    @property
    def files(self) -> Path:
        """What build steps left in their scratch folder."""
        return self.folder / "files"

    @property
    def is_whole(self) -> bool:
        return (self.folder / "inventory.json").exists()

    @property
    def inventory(self) -> Inventory:
        return msgspec.json.decode((self.folder / "inventory.json").read_bytes(), type=Inventory)

    def remove(self) -> bool:
        """False if a farm is using it."""
        with claimed(self.name) as is_free:
            if is_free:
                (self.folder / "inventory.json").unlink(missing_ok=True)
                remove_folder(str(self.folder))
            return is_free


def layer_named(name: str) -> Layer:
    return Layer(name.removeprefix(_PREFIX))


class Stack:
    """The layers of one build, held against removal for as long as it is kept."""

    def __init__(self) -> None:
        self.built: list[Layer] = []
        self.holds = ImageLocks()

    def once(self, content: object, build: Callable[[Layer], Inventory]) -> Layer:
        layer = Layer(digest(content))
        self.holds.take(layer.name)
        if not layer.is_whole:
            with named_lock(layer.name):
                if not layer.is_whole:
                    self._build(layer, build)
        return layer

    def _build(self, layer: Layer, build: Callable[[Layer], Inventory]) -> None:
        remove_folder(str(layer.folder))  # what a killed build left
        layer.folder.mkdir()
        try:
            write_atomically(layer.folder / "inventory.json", msgspec.json.encode(build(layer)))
            self.built.append(layer)
        finally:
            if not layer.is_whole:
                remove_folder(str(layer.folder))


def layers_folder() -> Path:
    return cache_folder("process/venvs")


def wheel_cache(is_confined: bool) -> Path:
    """uv's cache records its own paths, which differ without namespaces."""
    return cache_folder("process/wheels" if is_confined else "process/wheels-unconfined").resolve()


@contextmanager
def new_draft(is_confined: bool) -> Iterator[Path]:
    """In the wheel cache, since a hard link cannot cross from one mount to another."""
    holds = ImageLocks()
    holds.take(WHEELS)
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=wheel_cache(is_confined)))
    try:
        yield draft
    finally:
        if os.path.lexists(draft):
            remove_folder(str(draft))
        holds.release()
