"""The runner's nodes with their cards, found once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from reprofarm.hardware.selection import mismatch
from reprofarm.runners.slurm.cluster import Node
from reprofarm.runners.slurm.node_cache import Sightings
from reprofarm.runners.slurm.offers import Offer, Sighting, machine_of, offers_of
from reprofarm.scenario.schema import Hardware

# Each look is a small job. A large cluster is looked at a few nodes at a time, the longest unseen first.
MOST_LOOKS = 8


class Inventory:
    def __init__(self, nodes: Sequence[Node], sightings: Sightings, look: Callable[[Node], Sighting | None]) -> None:
        reachable = [node for node in nodes if node.gres and node.free_cores > 0 and not node.outage]
        with ThreadPoolExecutor(MOST_LOOKS) as threads:
            due = sorted(reachable, key=sightings.when)[:MOST_LOOKS]
            for node, sighting in zip(due, threads.map(look, due), strict=True):
                sightings.keep(node, sighting)
        self._nodes = {node.name: node for node in nodes}
        self._offers = {node.name: offers_of(node, sightings.of(node) if node.gres else None) for node in nodes}
        self.machines = tuple(machine_of(node, self._offers[node.name]) for node in nodes if not node.outage)
        self._fitting: dict[Hardware, list[Offer]] = {}

    def fitting(self, request: Hardware) -> list[Offer]:
        """Also of nodes that are out of service."""
        if request not in self._fitting:
            offers = (offer for offers in self._offers.values() for offer in offers)
            self._fitting[request] = [offer for offer in offers if offer.fits(request)]
        return self._fitting[request]

    def nodes_for(self, request: Hardware) -> list[Node]:
        return [self._nodes[name] for name in dict.fromkeys(offer.node for offer in self.fitting(request))]

    def mismatch(self, request: Hardware) -> str:
        """What the nodes have instead, those that are alike together."""
        alike: dict[str, list[str]] = {}
        for name, offers in self._offers.items():
            machine = machine_of(self._nodes[name], offers)
            lack = mismatch(machine, request) or "has them under different GRES"
            alike.setdefault("has cards of unknown model" if offers and not machine.cards else lack, []).append(name)
        told = (
            f"{names[0]}{f' (and {len(names) - 1} more)' * bool(names[1:])} {lack}" for lack, names in alike.items()
        )
        return f"has no such node: {', '.join(told)}"
