"""The cluster's nodes, and those of them that a job may go to. Pure."""

import re
from collections.abc import Sequence

from reprofarm.hardware.devices import Machine
from reprofarm.hardware.selection import mismatch
from reprofarm.runners.kubernetes.api import Object
from reprofarm.runners.kubernetes.offers import Offer, drivers_of, offers_of
from reprofarm.scenario.engines.kubernetes import Settings
from reprofarm.scenario.schema import Hardware, Setup
from reprofarm.value import Value

_UNITS = {"m": 1e-3, "": 1.0} | {
    spelling: float(base**power)
    for power, letter in enumerate("KMGTPE", 1)
    for spelling, base in ((letter.replace("K", "k"), 1000), (f"{letter}i", 1024))
}


class Node(Value, frozen=True):
    name: str
    machine: Machine
    offers: tuple[Offer, ...]
    memory: int
    hindrance: str | None = None  # why it takes no work; follows its name

    def offers_for(self, request: Hardware) -> list[Offer]:
        """A device plugin cannot be asked for the partitions that make up one card."""
        usable = [offer for offer in self.offers if request.partition or not offer.resource.partition]
        return [offer for offer in usable if mismatch(Machine(cards=offer.cards), request) is None]

    def lack(self, request: Hardware) -> str | None:
        if self.offers_for(request):
            return self.hindrance
        return mismatch(self.machine, request) or "offers those cards only as partitions, or under several names"


class Target(Value, frozen=True):
    """Nodes that serve a request under one resource's name. The scheduler chooses among them."""

    offers: dict[str, Offer]  # by node

    @property
    def offer(self) -> Offer:
        return next(iter(self.offers.values()))

    @property
    def selector(self) -> dict[str, str]:
        """The labels that they share."""
        selectors = [offer.resource.selector.items() for offer in self.offers.values()]
        return dict(label for label in selectors[0] if all(label in each for each in selectors))


def read_node(item: Object, settings: Settings) -> Node:
    name, labels = item["metadata"]["name"], item["metadata"].get("labels") or {}
    allocatable = item["status"].get("allocatable") or {}
    offers = offers_of(labels, allocatable, settings.resources)
    cards = tuple(card for offer in offers for card in offer.cards)
    cores = max(1, round(quantity(allocatable.get("cpu", "1"))))
    machine = Machine(cards=cards, drivers=drivers_of(labels), name=name, cores=cores)
    is_down = not any(
        (each["type"], each["status"]) == ("Ready", "True") for each in item["status"].get("conditions", ())
    )
    hindrance = "is not ready" if is_down else _hindrance(item.get("spec") or {}, offers, settings)
    return Node(name, machine, offers, int(quantity(allocatable.get("memory", "0"))), hindrance)


def _hindrance(spec: Object, offers: Sequence[Offer], settings: Settings) -> str | None:
    if spec.get("unschedulable"):
        return "is cordoned"
    tolerated = {*settings.tolerations, *(offer.resource.name for offer in offers)}
    taints = [each["key"] for each in spec.get("taints") or () if each["effect"] != "PreferNoSchedule"]
    return next((f"has the taint {key}, which is not in `tolerations`" for key in taints if key not in tolerated), None)


def lack_of_hardware(nodes: Sequence[Node], request: Hardware) -> str | None:
    """A phrase that follows the runner's name, or None if some node can serve the request."""
    names: dict[str | None, list[str]] = {}
    for node in nodes:
        names.setdefault(node.lack(request), []).append(node.name)
    if None in names:
        return None
    each = ", ".join(f"{_some(group)} {lack}" for lack, group in names.items())
    return f"has no node for it: {each}" if nodes else "has no node"


def _some(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} (like {len(names) - 1} more)"


def choose_target(nodes: Sequence[Node], setup: Setup, request: Hardware) -> Target | None:
    """A pod asks for one resource, so this takes the one with the most units, and partitions before whole cards."""
    groups: dict[object, dict[str, Offer]] = {}
    for node in nodes:
        for offer in () if node.hindrance else node.offers_for(request):
            # A cache is for one model of card, and an exclusive run asks for all that its node has.
            card = (offer.resource.model, offer.resource.arch)
            kind = (offer.resource.name, bool(setup.caches) and card, request.exclusive and offer.count)
            groups.setdefault(kind, {})[node.name] = offer
    targets = [Target(offers) for offers in groups.values()]
    return max(targets, key=_merit, default=None)


def _merit(target: Target) -> tuple[bool, int]:
    return target.offer.resource.partition, sum(offer.count for offer in target.offers.values())


def quantity(written: str) -> float:
    """Kubernetes' spelling of an amount: 500m, 16Gi, 1e3."""
    found = re.fullmatch(r"([\d.]+(?:e\d+)?)([A-Za-z]*)", written)
    return float(found[1]) * _UNITS.get(found[2], 0) if found else 0
