"""The vendors and their cards, as data: what discovery, hardware requests and a container's devices go by.

To add a card, add one `Product` to its vendor below. A scenario can then ask for it, and `capture` knows its name.

To add a vendor whose driver uses KFD, as AMD's and Hygon's do, add one `Vendor` to VENDORS. That is enough to run on a
local, SSH or Slurm machine. What else knows about vendors is not in this file:

    hardware/nvidia.py            discovery for a driver without KFD, which discovery.py, access.py and mirror.py call
    hardware/health.py            the names of the drivers in the kernel's log
    agent/preflight.py            how to count the devices in the output of each of `Vendor.tools`
    logs/forms.py                 the messages of GPU faults
    runners/kubernetes/           the names of the resources and of the nodes' labels
    runners/slurm/inventory.py    the GRES names and features that describe a node which no job has seen
    environment/                  which packages are a vendor's own builds
    intake/                       the words by which `capture` recognises a card, a toolkit or an image in a report
"""

import re

from msgspec import field

from reprofarm.value import Value

KFD = "/dev/kfd"  # the control node of the Kernel Fusion Driver, the compute driver of AMD and Hygon


class Product(Value, frozen=True):
    """One model of card.

    A card whose device id is not listed is still found and used. It has no model, so it is shown as
    `device 1002:74a2`, and a scenario can ask for it only by that id, by its vendor or by its arch.
    The arch and the memory are not listed here, because the driver reports them.
    """

    # The name that is shown, and that `hardware.model` asks for. A request may differ from it in case, in punctuation
    # and in brand words. Two products may share a model, if only some of its device ids should have an alias.
    model: str
    # Its PCI device ids: the second half of `[1002:74a2]` in the output of `lspci -nn`, and `device_id` in the KFD
    # topology, where it is decimal. A virtual function has an id of its own.
    device_ids: tuple[int, ...]
    # Other names that a request may use for it.
    aliases: tuple[str, ...] = ()


class DriverRange(Value, frozen=True):
    """The versions of the kernel module that suit one release of a toolkit. A run on another gets a warning."""

    toolkit: str  # as an image names it, in lower case: "dtk"
    release: str  # it also covers the releases that begin with it
    oldest: str  # the oldest version that suits
    before: str | None = None  # the first version that is too new, if any is


class Vendor(Value, frozen=True):
    """A maker of cards, and what its driver needs."""

    name: str  # in lower case, as in `hardware.vendor` and in JSON: "amd"
    title: str  # for messages: "AMD"
    noun: str  # what it calls a card, for messages: "GPU"
    pci_id: int  # its PCI vendor id: the first half of `[1002:74a2]`
    products: tuple[Product, ...]
    driver_files: tuple[str, ...]  # the first of these that exists holds the driver's version
    tools: tuple[str, ...]  # programs that list the devices; one checks them before a run, if the image has it
    brand_words: tuple[str, ...] = ()  # words in lower case that name the vendor, and are ignored in a model's name
    # The arch for each of KFD's `gfx_target_version` values that does not follow the usual rule.
    # By that rule each pair of digits gives one hex digit: 90402 is gfx942, and 90010 is gfx90a.
    arch_exceptions: dict[int, str] = field(default_factory=dict)
    control_node: str = KFD  # the device file that every run needs, besides those of its own devices
    extra_nodes: tuple[str, ...] = ()  # more device files that a container gets; a missing one is only a warning
    mounts: tuple[str, ...] = ()  # folders of the host that a container gets, read-only; likewise
    env_script: str | None = None  # a script that is sourced before the launch, if the image has it
    driver_ranges: tuple[DriverRange, ...] = ()


AMD = Vendor(
    name="amd",
    title="AMD",
    noun="GPU",
    pci_id=0x1002,
    products=(
        Product("MI25", device_ids=(0x6860,)),
        Product("MI100", device_ids=(0x738C, 0x738E)),
        Product("MI210", device_ids=(0x740F, 0x7410)),
        Product("MI250X", device_ids=(0x7408,)),
        Product("MI250", device_ids=(0x740C,), aliases=("MI250X", "MI250/MI250X", "MI250X/MI250")),
        Product("MI300A", device_ids=(0x74A0,)),
        Product("MI300X", device_ids=(0x74A1, 0x74B5)),
        Product("MI300X", device_ids=(0x74A9, 0x74BD), aliases=("MI300X HF",)),
        Product("MI308X", device_ids=(0x74A2, 0x74B6), aliases=("MI308",)),
        Product("MI308X", device_ids=(0x74A8, 0x74BC), aliases=("MI308", "MI308X HF")),
        Product("MI325X", device_ids=(0x74A5, 0x74B9), aliases=("MI325",)),
        Product("MI350X", device_ids=(0x75A0, 0x75B0)),
        Product("MI355X", device_ids=(0x75A3, 0x75B3), aliases=("MI355",)),
        Product("RX 7800 XT", device_ids=(0x747E,)),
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
        Product("Z100", device_ids=(0x54B7,)),
        Product("Z100L", device_ids=(0x55B7,)),
        Product("K100", device_ids=(0x62B7,)),
        Product("K100_AI", device_ids=(0x6210,), aliases=("K500SM_AI",)),
        Product("BW", device_ids=(0x6320,), aliases=("BW150", "BW1000", "BW3000")),
        Product("BW", device_ids=(0x6310, 0x6370)),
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
    products=(),  # none are needed, as the driver gives each card's name
    driver_files=("/sys/module/nvidia/version", "/proc/driver/nvidia/version"),
    tools=(),
    brand_words=("geforce", "tesla", "英伟达"),
    control_node="/dev/nvidiactl",
    extra_nodes=("/dev/nvidia-uvm",),
)

VENDORS = (AMD, HYGON, NVIDIA)
VENDOR_NAMES = tuple(vendor.name for vendor in VENDORS)

_BRANDS = "|".join(word for vendor in VENDORS for word in (vendor.name, *vendor.brand_words))
_WORDS_AROUND_A_MODEL = rf"^(?:{_BRANDS})+|(?:{_BRANDS}|gpu|oam|vf)+$"


def vendor_named(name: str | None) -> Vendor | None:
    """Returns the vendor with this name or brand word, in any case."""
    normalized = _normalize(name or "")
    for vendor in VENDORS:
        if normalized in (vendor.name, *vendor.brand_words):
            return vendor
    return None


def vendor_with_id(pci_id: int | None) -> Vendor | None:
    """Returns the vendor with this PCI vendor id."""
    for vendor in VENDORS:
        if vendor.pci_id == pci_id:
            return vendor
    return None


def product_with_id(pci_id: str | None) -> Product | None:
    """Returns the product behind an id such as `1002:74a2`."""
    for vendor, product in _all_products():
        if any(pci_id == f"{vendor.pci_id:04x}:{device_id:04x}" for device_id in product.device_ids):
            return product
    return None


def product_named(name: str) -> tuple[Vendor, Product] | None:
    """Returns the product that a user's spelling means, with its vendor. A model comes before another's alias."""
    for vendor, product in _all_products():
        if same_model(name, product.model):
            return vendor, product
    for vendor, product in _all_products():
        if any(same_model(name, alias) for alias in product.aliases):
            return vendor, product
    return None


def same_model(one: str, other: str) -> bool:
    """Says whether two spellings differ only in case, punctuation and brand words."""
    return _bare_model(one) == _bare_model(other)


def _all_products() -> list[tuple[Vendor, Product]]:
    return [(vendor, product) for vendor in VENDORS for product in vendor.products]


def _bare_model(name: str) -> str:
    return re.sub(_WORDS_AROUND_A_MODEL, "", _normalize(name))


def _normalize(name: str) -> str:
    return "".join(character for character in name.lower() if character.isalnum())
