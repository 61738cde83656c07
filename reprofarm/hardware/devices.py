"""The values that describe a machine: its devices, grouped into cards."""

from collections import Counter
from collections.abc import Sequence

from msgspec import field

from reprofarm.value import Value

RENDER_PREFIX = "/dev/dri/renderD"


class Device(Value, frozen=True):
    """A whole card, or one partition of it: one KFD node, or one NVIDIA GPU. A field is None if it is unknown."""

    vendor: str | None
    model: str | None
    arch: str | None
    vram_bytes: int | None
    render: str  # its own device file, as a container sees it, even under a stand-in root
    card: str | None  # the PCI address that a card's partitions share


def describe_devices(devices: Sequence[Device]) -> str:
    """Returns a summary such as `2 x amd MI308X gfx942`."""
    kinds: Counter[str] = Counter()
    for device in devices:
        words = [word for word in (device.vendor, device.model, device.arch) if word]
        kinds[" ".join(words)] += 1
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())


class Card(Value, frozen=True):
    """One physical card."""

    devices: tuple[Device, ...]  # one, or its partitions
    hive: int | None = None  # cards of one hive are joined by XGMI
    pci_id: str | None = None  # vendor:device in hex, which tells apart products that have no name here
    name: str | None = None  # the driver's own, where it gives one

    @property
    def vram_bytes(self) -> int | None:
        """The memory of all its devices, or None if that of any is unknown."""
        total = 0
        for device in self.devices:
            if device.vram_bytes is None:
                return None
            total += device.vram_bytes
        return total

    @property
    def label(self) -> str:
        """Its name in messages: the model, or else the PCI id."""
        return self.devices[0].model or f"device {self.pci_id or 'of unknown model'}"


class Machine(Value, frozen=True):
    """A machine's cards and drivers, as discovery found them."""

    root: str = "/"  # the folder that holds its dev/ and sys/; another one is a stand-in root
    cards: tuple[Card, ...] = ()
    drivers: dict[str, str] = field(default_factory=dict)  # vendor -> version, where the kernel module gives one
    notes: tuple[str, ...] = ()  # the nodes that discovery left out, and why
    name: str | None = None  # a cluster's name for it
    cores: int | None = None  # None for the machine that the farm runs on

    @property
    def devices(self) -> tuple[Device, ...]:
        """All its devices: in KFD order, which is how the runtime numbers them, and then NVIDIA's by PCI address."""
        return tuple(device for card in self.cards for device in card.devices)
