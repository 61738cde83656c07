"""The base images that have a name: the folders of the workspace's images/, then the package's."""

from pathlib import Path
from typing import Any

from msgspec import UNSET, UnsetType

from reprofarm.errors import BadInput
from reprofarm.scenario.pins import canonical_name
from reprofarm.scenario.readers import Keys, list_of, load_document, read_versioned_fields, record, scalar, text
from reprofarm.scenario.values import parse_apt_name, parse_image
from reprofarm.value import Value

FORMAT = 1
_PACKAGE = Path(__file__).parents[1]


class Bootstrap(Value, frozen=True):
    """How to make the image from a Debian mirror when its reference cannot be pulled."""

    debian: str
    packages: tuple[str, ...] = ()
    finish: tuple[str, ...] = ()
    conda: tuple[str, ...] | UnsetType = UNSET  # conda-forge's packages; while unset it is no part of the digest


class Toolkit(Value, frozen=True):
    name: str
    version: str


class BaseImage(Value, frozen=True):
    name: str
    reference: str | None = None  # None: the folder's Dockerfile builds it
    folder: Path | None = None
    bootstrap: Bootstrap | None = None
    vendor: str | None = None
    toolkit: Toolkit | None = None
    stack: tuple[str, ...] = ()  # vendor builds whose versions do not show that they are
    note: str | None = None


_KEYS: Keys = {
    "reference": scalar(parse_image),
    "bootstrap": record(
        Bootstrap,
        {"debian": text, "packages": list_of(scalar(parse_apt_name)), "finish": list_of(text), "conda": list_of(text)},
        ["debian"],
    ),
    "vendor": text,
    "toolkit": record(Toolkit, {"name": text, "version": text}, ["name", "version"]),
    "stack": list_of(scalar(canonical_name)),
    "note": text,
}


def shipped_images() -> Path:
    """Inside the package once it is installed, and beside it in a checkout."""
    installed = _PACKAGE / "shipped" / "images"
    return installed if installed.is_dir() else _PACKAGE.parent / "images"


def find_base(name: str, workspace_images: Path, site_references: dict[str, str] | None = None) -> BaseImage:
    """What `image: NAME` means. A name that no folder has is an image reference."""
    folders = [] if "/" in name else [root / name for root in (workspace_images, shipped_images())]
    folder = next((folder for folder in folders if folder.is_dir()), None)
    fields = {"reference": name} if folder is None else _read_folder(folder)
    if site_reference := (site_references or {}).get(name):
        fields = {**fields, "reference": site_reference, "bootstrap": None}
    return BaseImage(name, folder=folder, **fields)


def _read_folder(folder: Path) -> dict[str, Any]:
    file = folder / "image.yaml"
    fields = read_versioned_fields(load_document(file, "image file"), FORMAT, _KEYS) if file.exists() else {}
    if ("reference" in fields) == (folder / "Dockerfile").is_file():
        raise BadInput("needs either a Dockerfile, or an image.yaml with 'reference', but not both", file=folder)
    return fields
