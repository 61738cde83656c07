"""What Python an image has, and which packages. Taken once for each image."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from reprofarm.containers.client import Image
from reprofarm.errors import Blocked, FarmFault
from reprofarm.files import cache_folder, write_atomically
from reprofarm.value import Value

if TYPE_CHECKING:
    from reprofarm.environment.images.session import ContainerSession

_NO_PYTHON = b"no Python 3.8"
_WITH_BEST_PYTHON = f"""
cd /
for name in "${{2:-python}}" python3; do
    "$name" -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null && exec "$name" -B -c "$1"
done
echo {_NO_PYTHON.decode()}
"""


class Installed(Value, frozen=True):
    version: str
    requires: tuple[str, ...] = ()


class Inventory(Value, frozen=True):
    python: str  # the interpreter's path
    python_version: str
    platform: str
    packages: dict[str, Installed]

    @property
    def versions(self) -> dict[str, str]:
        return {name: package.version for name, package in self.packages.items()}


def script(name: str) -> str:
    return (Path(__file__).parent / "scripts" / f"{name}.py").read_text()


def take_inventory(workshop: "ContainerSession", python: str = "") -> Inventory:
    command = ["/bin/sh", "-c", _WITH_BEST_PYTHON, "sh", script("take_inventory"), python]
    answer = workshop.read(command, "listing the image's packages").strip().rpartition(b"\n")[2]
    if answer == _NO_PYTHON:
        raise Blocked("the image has no `python` or `python3` of version 3.8 or later on its PATH: add one with `apt`")
    try:
        return msgspec.json.decode(answer, type=Inventory)
    except msgspec.DecodeError:
        raise FarmFault("the image's Python gave no list of its packages") from None


def remembered_inventory(image: Image) -> Inventory | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_file(image).read_bytes(), type=Inventory)
    return None


def remember_inventory(image: Image, inventory: Inventory) -> Inventory:
    write_atomically(_file(image), msgspec.json.encode(inventory))
    return inventory


def remembered_outline(image: Image, take: Callable[[], list[str]]) -> list[str]:
    """The paths of a base image that belong to no package, and so must outlast the removal of one."""
    file = _file(image).with_suffix(".outline")
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=list[str])
    outline = take()
    write_atomically(file, msgspec.json.encode(outline))
    return outline


def forget(image: Image) -> None:
    for file in (_file(image), _file(image).with_suffix(".outline")):
        file.unlink(missing_ok=True)


def _file(image: Image) -> Path:
    return cache_folder("inventories") / f"{image['Id'].rpartition(':')[2]}.json"
