"""All that differs between vendors, as data. A new vendor with a KFD driver is one more entry in VENDORS."""

import re

from msgspec import field

from reprofarm.value import Value

KFD = "/dev/kfd"


class Product(Value, frozen=True):
    model: str
    device_ids: tuple[int, ...]
    aliases: tuple[str, ...] = ()


class DriverRange(Value, frozen=True):
    """The kernel module versions that suit one release of a toolkit."""

    toolkit: str
    release: str
    oldest: str
    before: str | None = None


class Vendor(Value, frozen=True):
    name: str
    title: str
    noun: str
    pci_id: int
    products: tuple[Product, ...]
    driver_files: tuple[str, ...]  # the first that exists holds the version
    tools: tuple[str, ...]  # programs that list the devices, where an image has them
    brand_words: tuple[str, ...] = ()  # they name the vendor, and say nothing of the model
    arch_exceptions: dict[int, str] = field(default_factory=dict)  # gfx_target_version values that defy the formula
    control_node: str = "/dev/kfd"  # every run needs it, beside its devices' own
    extra_nodes: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    env_script: str | None = None
    driver_ranges: tuple[DriverRange, ...] = ()


AMD = Vendor(
    name="amd",
    title="AMD",
    noun="GPU",
    pci_id=0x1002,
    products=(
        Product("MI25", (0x6860,)),
        Product("MI100", (0x738C, 0x738E)),
        Product("MI210", (0x740F, 0x7410)),
        Product("MI250X", (0x7408,)),
        Product("MI250", (0x740C,), ("MI250X", "MI250/MI250X", "MI250X/MI250")),
        Product("MI300A", (0x74A0,)),
        Product("MI300X", (0x74A1, 0x74B5)),
        Product("MI300X", (0x74A9, 0x74BD), ("MI300X HF",)),
        Product("MI308X", (0x74A2, 0x74B6), ("MI308",)),
        Product("MI308X", (0x74A8, 0x74BC), ("MI308", "MI308X HF")),
        Product("MI325X", (0x74A5, 0x74B9), ("MI325",)),
        Product("MI350X", (0x75A0, 0x75B0)),
        Product("MI355X", (0x75A3, 0x75B3), ("MI355",)),
        Product("RX 7800 XT", (0x747E,)),
    ),
    driver_files=("/sys/module/amdgpu/version",),
    tools=("rocminfo", "amd-smi", "rocm-smi"),
    brand_words=("instinct", "radeon", "rocm"),
)

HYGON = Vendor(
    name="hygon",
    title="Hygon",
    noun="DCU",
    pci_id=0x1D94,
    products=(
        Product("Z100", (0x54B7,)),
        Product("Z100L", (0x55B7,)),
        Product("K100", (0x62B7,)),
        Product("K100_AI", (0x6210,), ("K500SM_AI",)),
        Product("BW", (0x6320,), ("BW150", "BW1000", "BW3000")),
        Product("BW", (0x6310, 0x6370)),
    ),
    driver_files=("/sys/module/hycu/version", "/sys/module/hydcu/version"),
    tools=("rocminfo", "hy-smi"),
    brand_words=("dcu", "hcu", "海光"),
    arch_exceptions={90106: "gfx906"},
    extra_nodes=("/dev/mkfd",),
    mounts=("/opt/hyhal",),
    env_script="/opt/dtk/env.sh",
    driver_ranges=(
        # Hygon's table names the rock-5.7.1 packages, whose module is taken to be of the 6.2 series at most.
        DriverRange("dtk", "24.04.2", oldest="5.7.1", before="6.3"),
        DriverRange("dtk", "25.04.2", oldest="6.3.16"),
    ),
)

NVIDIA = Vendor(
    name="nvidia",
    title="NVIDIA",
    noun="GPU",
    pci_id=0x10DE,
    products=(),  # the driver names the model
    driver_files=("/sys/module/nvidia/version", "/proc/driver/nvidia/version"),
    tools=(),
    brand_words=("geforce", "tesla", "英伟达"),
    control_node="/dev/nvidiactl",
    extra_nodes=("/dev/nvidia-uvm",),
)

VENDORS = (AMD, HYGON, NVIDIA)
VENDOR_NAMES = tuple(vendor.name for vendor in VENDORS)

_BRANDS = "|".join(word for vendor in VENDORS for word in (vendor.name, *vendor.brand_words))
_NOT_THE_MODEL = rf"^(?:{_BRANDS})+|(?:{_BRANDS}|gpu|oam|vf)+$"


def vendor_named(name: str | None) -> Vendor | None:
    plain = _plain(name or "")
    return next((vendor for vendor in VENDORS if plain in (vendor.name, *vendor.brand_words)), None)


def vendor_with_id(pci_id: int | None) -> Vendor | None:
    return next((vendor for vendor in VENDORS if vendor.pci_id == pci_id), None)


def product_with_id(pci_id: str | None) -> Product | None:
    """The product behind an id such as `1002:74a2`."""
    for vendor in VENDORS:
        for product in vendor.products:
            if any(pci_id == f"{vendor.pci_id:04x}:{device_id:04x}" for device_id in product.device_ids):
                return product
    return None


def product_named(name: str) -> tuple[Vendor, Product] | None:
    """The product that a user's spelling means. A product's own name comes before another's alias."""
    known = [(vendor, product) for vendor in VENDORS for product in vendor.products]
    named = [entry for entry in known if same_model(name, entry[1].model)]
    aliased = [entry for entry in known if any(same_model(name, alias) for alias in entry[1].aliases)]
    return next(iter(named + aliased), None)


def same_model(one: str, other: str) -> bool:
    """Whether two spellings differ only in case, punctuation and brand words."""
    return re.sub(_NOT_THE_MODEL, "", _plain(one)) == re.sub(_NOT_THE_MODEL, "", _plain(other))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
