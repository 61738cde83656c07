"""Finds which cards each node of a Slurm runner has.

A small discovery job on a node sees its cards. What it saw is cached on disk, since a busy node takes no such job.
A node that no job has seen is described from its GRES type and its features.
"""

import math
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace

from reprofarm.files import cache_folder, digest, write_atomically
from reprofarm.hardware.devices import Card, Device, Machine
from reprofarm.hardware.selection import candidates, mismatch
from reprofarm.runners.slurm.cluster import Gres, SlurmNode
from reprofarm.runners.slurm.gres import NodeInfo, with_only_devices
from reprofarm.scenario.schema import Hardware
from reprofarm.value import Value
from reprofarm.vendors import AMD, HYGON, Product, Vendor, product_named, vendor_named
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

# A large cluster is discovered a few nodes for each command, starting with those that were tried longest ago.
_MAX_DISCOVERY_JOBS = 8


class GresOffer(Value, frozen=True):
    """The cards behind one GRES of one node."""

    node: str
    gres: Gres
    machine: Machine
    is_discovered: bool  # if not, the cards come from the GRES type and the features, and their memory is unknown

    def fits(self, request: Hardware) -> bool:
        """Says whether the cards could serve the request, as far as is known."""
        return mismatch(self.machine, self._checkable(request)) is None

    def candidates(self, request: Hardware) -> tuple[Device, ...]:
        """Returns the devices that the request might get."""
        return candidates(self.machine, self._checkable(request))

    def gres_option(self, request: Hardware) -> str:
        """Returns the value of `--gres` for the request. Slurm counts cards or partitions, as gres.conf has it."""
        cards = self.machine.cards
        counts_partitions = self.gres.count > len(cards)
        if request.exclusive or (counts_partitions and not request.partition):
            amount = self.gres.count  # Slurm does not know which partitions make one card
        elif request.partition and not counts_partitions:
            partitions_per_card = min(len(card.devices) for card in cards)
            amount = min(self.gres.count, math.ceil(request.count / partitions_per_card))
        else:
            amount = request.count
        return f"{self.gres.kind}:{amount}"

    def _checkable(self, request: Hardware) -> Hardware:
        if self.is_discovered:
            return request
        return replace(request, min_vram=None)


class _CacheEntry(Value, frozen=True):
    when: float = 0
    info: NodeInfo | None = msgspec.field(default=None, name="sighting")  # its name in the stored file


class NodeCache:
    """What jobs have seen of the nodes. An entry holds until the node's GRES changes, or it or its slurmd restarts."""

    def __init__(self, root: str) -> None:
        self._root = root

    def info(self, node: SlurmNode) -> NodeInfo | None:
        """Returns what a job saw on the node, if one did."""
        return self._read(node).info

    def last_tried(self, node: SlurmNode) -> float:
        """Returns when the node was last tried, or 0."""
        return self._read(node).when

    def store(self, node: SlurmNode, info: NodeInfo | None) -> None:
        """Records an attempt. Neither a failed one, nor one that saw only some cards, replaces a full result."""
        earlier = self.info(node)
        if info is None or (info.is_partial and earlier and not earlier.is_partial):
            info = earlier
        try:
            write_atomically(self._file(node), msgspec.json.encode(_CacheEntry(time.time(), info)))
        except OSError:
            logger.debug("could not cache the hardware of %s", node.name, exc_info=True)

    def _read(self, node: SlurmNode) -> _CacheEntry:
        try:
            return msgspec.json.decode(self._file(node).read_bytes(), type=_CacheEntry)
        except (OSError, msgspec.DecodeError):
            return _CacheEntry()

    def _file(self, node: SlurmNode) -> Path:
        return cache_folder("slurm-nodes") / digest(self._root, node.name, node.gres, node.started)


class NodeInventory:
    """The runner's nodes with their cards. Creating it runs the discovery jobs."""

    def __init__(
        self, nodes: Sequence[SlurmNode], cache: NodeCache, discover: Callable[[SlurmNode], NodeInfo | None]
    ) -> None:
        _refresh_cache(nodes, cache, discover)
        self._nodes = {node.name: node for node in nodes}
        self._offers: dict[str, list[GresOffer]] = {}
        for node in nodes:
            self._offers[node.name] = offers_of(node, cache.info(node)) if node.gres else []
            logger.debug("%s offers %s", node, self._offers[node.name])
        self._fitting: dict[Hardware, list[GresOffer]] = {}
        self.machines = tuple(self._machine(node.name) for node in nodes if not node.outage)

    def fitting(self, request: Hardware) -> list[GresOffer]:
        """Returns the offers that could serve a request, also those of nodes that are out of service."""
        if request not in self._fitting:
            all_offers = [offer for offers in self._offers.values() for offer in offers]
            self._fitting[request] = [offer for offer in all_offers if offer.fits(request)]
        return self._fitting[request]

    def nodes_for(self, request: Hardware) -> list[SlurmNode]:
        """Returns the nodes of the offers that fit a request."""
        names = dict.fromkeys(offer.node for offer in self.fitting(request))
        return [self._nodes[name] for name in names]

    def mismatch(self, request: Hardware) -> str:
        """Returns what the nodes have instead of the request, as a phrase. Nodes that are alike are named together."""
        names_by_phrase: dict[str, list[str]] = {}
        for name, offers in self._offers.items():
            machine = self._machine(name)
            if offers and not machine.cards:
                phrase = "has cards of unknown model"
            else:
                phrase = mismatch(machine, request) or "has them under different GRES"
            names_by_phrase.setdefault(phrase, []).append(name)
        groups = []
        for phrase, (first, *others) in names_by_phrase.items():
            more = f" (and {len(others)} more)" if others else ""
            groups.append(f"{first}{more} {phrase}")
        return f"has no such node: {', '.join(groups)}"

    def _machine(self, name: str) -> Machine:
        cards: list[Card] = []
        drivers: dict[str, str] = {}
        notes = []
        for offer in self._offers[name]:
            cards += offer.machine.cards
            drivers |= offer.machine.drivers
            if not offer.is_discovered:
                notes.append(_undiscovered_note(offer))
        vendors = {card.devices[0].vendor for card in cards}
        drivers = {vendor: version for vendor, version in drivers.items() if vendor in vendors}
        cores = self._nodes[name].cores
        return Machine(cards=tuple(cards), drivers=drivers, notes=tuple(notes), name=name, cores=cores)


def offers_of(node: SlurmNode, info: NodeInfo | None) -> list[GresOffer]:
    """Returns an offer for each GRES of a node, from what a job saw there if that is enough."""
    drivers = info.machine.drivers if info else {}
    offers = []
    for gres in node.gres:
        discovered = _discovered_machine(node, gres, info) if info else None
        machine = discovered or Machine(cards=_described_cards(node, gres), drivers=drivers)
        offers.append(GresOffer(node.name, gres, machine, is_discovered=discovered is not None))
    return offers


def _refresh_cache(
    nodes: Sequence[SlurmNode], cache: NodeCache, discover: Callable[[SlurmNode], NodeInfo | None]
) -> None:
    reachable = [node for node in nodes if node.gres and node.free_cores > 0 and not node.outage]
    due = sorted(reachable, key=cache.last_tried)[:_MAX_DISCOVERY_JOBS]
    with ThreadPoolExecutor(_MAX_DISCOVERY_JOBS) as threads:
        for node, info in zip(due, threads.map(discover, due), strict=True):
            cache.store(node, info)


def _discovered_machine(node: SlurmNode, gres: Gres, info: NodeInfo) -> Machine | None:
    """Returns the node with only the devices of one GRES, or None unless the job saw them all."""
    is_only_type = sum(other.name == gres.name for other in node.gres) == 1
    renders: set[str] = set()
    for unit in info.units(node, gres.name):
        if is_only_type or unit.type == gres.type:
            renders.update(unit.renders)
    machine = with_only_devices(info.machine, renders)
    if renders and len(machine.devices) == len(renders):
        return machine
    return None


def _described_cards(node: SlurmNode, gres: Gres) -> tuple[Card, ...]:
    """Returns the cards that a GRES type and the node's features describe, or none if those name no vendor."""
    words = [gres.type] if gres.type else []
    if len(node.gres) == 1:  # with several, a feature could describe any of them
        words += node.features
    arch = _first_arch(words)
    named = _first_product(words)
    model = gres.type
    if named:
        vendor, product = named
        model = product.model
    # A Hygon node may well have the feature `rocm`, and the feature `amd` may mean its processors.
    elif "dtk" in words or any(vendor_named(word) == HYGON for word in (gres.name, *words)):
        vendor = HYGON
    elif arch or "rocm" in words:
        vendor = AMD
    else:
        return ()
    devices = [Device(vendor.name, model, arch, None, f"{gres.kind} #{index}", None) for index in range(gres.count)]
    return tuple(Card((device,)) for device in devices)


def _first_arch(words: Sequence[str]) -> str | None:
    for word in words:
        if re.fullmatch(r"(?i)gfx[0-9a-f]+", word):
            return word.lower()
    return None


def _first_product(words: Sequence[str]) -> tuple[Vendor, Product] | None:
    for word in words:
        named = product_named(word)
        if named:
            return named
    return None


def _undiscovered_note(offer: GresOffer) -> str:
    if offer.machine.cards:
        return f"{offer.node}'s {offer.gres.kind} is known only by its GRES type and features."
    return f"{offer.node}'s {offer.gres.kind} is left out: no job saw it, and no GRES type or feature names its model."
