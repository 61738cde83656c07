"""What an exported container needs of the reader's machine: devices, limits and folders."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reprofarm.environment.assets.listing import parse_address
from reprofarm.export.data import Dossier
from reprofarm.scenario.schema import Setup
from reprofarm.vendors import Vendor, product_named, vendor_named

_NEEDS = {
    "ipc-host": ("--ipc", "host"),
    "ptrace": ("--cap-add", "SYS_PTRACE"),
    "seccomp-unconfined": ("--security-opt", "seccomp=unconfined"),
}


class Asset(NamedTuple):
    mount: str
    name: str  # of its folder under ./assets
    variable: str  # names another folder
    model: tuple[str, str, str] | None  # hub, repository and revision, if anyone can fetch it


def assets_of(dossier: Dossier) -> list[Asset]:
    assets: list[Asset] = []
    for mount, address in dossier.built.assets.items():
        name = "_".join(re.findall("[a-z0-9]+", mount.lower())) or "data"
        name += f"_{len(assets) + 1}" if any(each.name == name for each in assets) else ""
        assets.append(Asset(mount, name, f"ASSET_{name.upper()}", _model(address, dossier.revisions.get(address))))
    return assets


def _model(address: str, locked: str | None) -> tuple[str, str, str] | None:
    if address.startswith("pool:"):
        return None
    model = parse_address(address)
    return model.hub, model.repository, locked or model.revision or ("main" if model.hub == "hf" else "master")


def vendor_of(dossier: Dossier) -> Vendor | None:
    """By the request, else by its model, the image or the devices of a run."""
    if (hardware := dossier.built.hardware) is None:
        return None
    product, ran = product_named(hardware.model or ""), dossier.runs.telling
    names = (
        hardware.vendor,
        product and product[0].name,
        dossier.foundation.root.vendor,
        ran.devices[0].vendor if ran and ran.devices else None,
    )
    return vendor_named(next(filter(None, names), "amd"))


def docker_flags(setup: Setup, vendor: Vendor | None, passed_on: Sequence[str]) -> Iterator[Sequence[str]]:
    yield from _device_flags(setup, vendor) if vendor else ()
    if setup.shm_bytes and "ipc-host" not in setup.needs:
        yield "--shm-size", _size(setup.shm_bytes)
    if setup.memory:
        yield "--memory", _size(setup.memory), "--memory-swap", _size(setup.memory)
    yield from (_NEEDS[need] for need in setup.needs)
    yield from (("--env", name) for name in passed_on)
    if setup.network_mode == "none":
        yield "--network", "none", "--hostname", "repro", "--add-host", "repro:127.0.0.1"


def _device_flags(setup: Setup, vendor: Vendor) -> Iterator[Sequence[str]]:
    if vendor.name == "nvidia":
        yield "--gpus", str(setup.hardware.count if setup.hardware else 1)
        return
    yield from (("--device", node) for node in ("/dev/kfd", "/dev/dri", *vendor.extra_nodes))
    yield from (("--volume", f"{folder}:{folder}:ro") for folder in vendor.mounts)


def _size(size: int) -> str:
    return next((f"{size >> bits}{unit}" for bits, unit in ((30, "g"), (20, "m")) if not size % 2**bits), str(size))
