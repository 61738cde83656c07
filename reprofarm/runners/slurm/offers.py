"""What each node can give, and what to ask of Slurm for a request. Pure."""

import math
import re
from collections.abc import Container, Sequence

from msgspec.structs import replace

from reprofarm.hardware.devices import Card, Device, Machine
from reprofarm.hardware.selection import candidates, mismatch
from reprofarm.runners.slurm.cluster import Gres, Node
from reprofarm.runners.slurm.gres import Unit, detected_units
from reprofarm.scenario.schema import Hardware
from reprofarm.value import Value
from reprofarm.vendors import AMD, HYGON, product_named, vendor_named


class Sighting(Value, frozen=True):
    """A node as a job saw it. Under ConstrainDevices, a job sees no card but its own."""

    machine: Machine
    listed: tuple[Unit, ...]

    @property
    def is_partial(self) -> bool:
        return any("cannot be read" in note for note in self.machine.notes)

    def units(self, node: Node, name: str) -> tuple[Unit, ...]:
        """By index. Empty if that cannot be known."""
        count = sum(gres.count for gres in node.gres if gres.name == name)
        listed = tuple(unit for unit in self.listed if unit.name == name)
        if len(listed) == count and all(unit.renders for unit in listed):
            return listed
        return () if self.is_partial else detected_units(self.machine, name, count)


class Offer(Value, frozen=True):
    """The cards behind one GRES of one node."""

    node: str
    gres: Gres
    machine: Machine
    is_seen: bool  # or else taken from the GRES type and the features, which do not give the memory

    def fits(self, request: Hardware) -> bool:
        return mismatch(self.machine, self._checkable(request)) is None

    def candidates(self, request: Hardware) -> tuple[Device, ...]:
        return candidates(self.machine, self._checkable(request))

    def _checkable(self, request: Hardware) -> Hardware:
        return request if self.is_seen else replace(request, min_vram=None)

    def asking(self, request: Hardware) -> str:
        """The value of --gres. Slurm counts cards or partitions, as gres.conf has it."""
        cards, amount = self.machine.cards, request.count
        counts_partitions = self.gres.count > len(cards)
        if request.exclusive or (counts_partitions and not request.partition):
            amount = self.gres.count  # Slurm does not know which partitions make one card
        elif request.partition and not counts_partitions:
            amount = min(self.gres.count, math.ceil(amount / min(len(card.devices) for card in cards)))
        return f"{self.gres.kind}:{amount}"


def offers_of(node: Node, sighting: Sighting | None) -> list[Offer]:
    drivers = sighting.machine.drivers if sighting else {}
    offers = []
    for gres in node.gres:
        seen = _seen(node, gres, sighting) if sighting else None
        machine = seen or Machine(cards=_described(node, gres), drivers=drivers)
        offers.append(Offer(node.name, gres, machine, seen is not None))
    return offers


def machine_of(node: Node, offers: Sequence[Offer]) -> Machine:
    cards = tuple(card for offer in offers for card in offer.machine.cards)
    vendors = {card.devices[0].vendor for card in cards}
    drivers = {name: driver for offer in offers for name, driver in offer.machine.drivers.items() if name in vendors}
    notes = tuple(_note(offer) for offer in offers if not offer.is_seen)
    return Machine(cards=cards, drivers=drivers, notes=notes, name=node.name, cores=node.cores)


def narrowed(machine: Machine, renders: Container[str]) -> Machine:
    cards = (replace(card, devices=tuple(d for d in card.devices if d.render in renders)) for card in machine.cards)
    return replace(machine, cards=tuple(card for card in cards if card.devices))


def _seen(node: Node, gres: Gres, sighting: Sighting) -> Machine | None:
    is_only_type = sum(each.name == gres.name for each in node.gres) == 1
    units = [unit for unit in sighting.units(node, gres.name) if is_only_type or unit.type == gres.type]
    renders = {render for unit in units for render in unit.renders}
    machine = narrowed(sighting.machine, renders)
    return machine if renders and len(machine.devices) == len(renders) else None


def _described(node: Node, gres: Gres) -> tuple[Card, ...]:
    """None, where nothing says that they are AMD's or Hygon's."""
    is_only_type = len(node.gres) == 1
    words = [*filter(None, [gres.type]), *(node.features if is_only_type else ())]
    maker, product = next(filter(None, map(product_named, words)), (None, None))
    arch = next((word.lower() for word in words if re.fullmatch(r"(?i)gfx[0-9a-f]+", word)), None)
    # A Hygon node may well have the feature `rocm`, and `amd` may mean its processors.
    is_hygons = "dtk" in words or HYGON in map(vendor_named, (gres.name, *words))
    vendor = maker or (HYGON if is_hygons else AMD if arch or "rocm" in words else None)
    if vendor is None:
        return ()
    model = product.model if product else gres.type
    devices = (Device(vendor.name, model, arch, None, f"{gres.kind} #{n}", None) for n in range(gres.count))
    return tuple(Card((device,)) for device in devices)


def _note(offer: Offer) -> str:
    if offer.machine.cards:
        return f"{offer.node}'s {offer.gres.kind} is known only by its GRES type and features."
    return f"{offer.node}'s {offer.gres.kind} is left out: no job saw it, and no GRES type or feature names its model."
