"""From a job to srun's options. Pure."""

import math
from collections.abc import Collection, Sequence

from reprofarm.environment.catalogue import Toolkit
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.runners.base import Job
from reprofarm.runners.slurm.cluster import Node, Partition
from reprofarm.runners.slurm.offers import Offer
from reprofarm.scenario.schema import Hardware
from reprofarm.value import Value

_SPARE_MINUTES = 30  # for bringing the image, the preflight and the artifacts


class Request(Value, frozen=True):
    nodes: tuple[str, ...]  # any one of them
    minutes: int
    gres: str | None = None
    exclusive: bool = False

    def options(self, partition: Partition) -> list[str]:
        """--nodelist would ask for all the nodes that it names, so the others are excluded instead."""
        others = set(partition.nodes) - set(self.nodes)
        minutes = min(self.minutes, partition.max_minutes or self.minutes)
        chosen = [f"--nodelist={self.nodes[0]}"] if len(self.nodes) == 1 else []
        return [
            f"--partition={partition.name}",
            f"--time={minutes}",
            *(chosen or [f"--exclude={','.join(sorted(others))}"] * bool(others)),
            *[f"--gres={self.gres}"] * bool(self.gres),
            *["--exclusive"] * self.exclusive,
        ]


def request_for(job: Job, nodes: Sequence[Node], offers: Sequence[Offer], unfit: Collection[str]) -> Request:
    """`nodes` are in service and could run it. Those that were `unfit` for an earlier run are a last resort."""
    setup, hardware = job.setup, job.setup.hardware
    usable = {node.name: node for node in [node for node in nodes if node.name not in unfit] or nodes}
    minutes = math.ceil((setup.run_seconds + (setup.ready_seconds if setup.ready else 0)) / 60) + _SPARE_MINUTES
    if hardware is None:
        return Request(tuple(usable), minutes)
    offers = [offer for offer in offers if offer.node in usable]
    suited = [offer for offer in offers if suits(offer, hardware, release_of(job.environment.toolkit))] or offers
    # One job can ask for only one kind of GRES: that of which most is free.
    by_gres: dict[str, list[Offer]] = {}
    for offer in suited:
        by_gres.setdefault(offer.asking(hardware), []).append(offer)
    gres = max(by_gres, key=lambda gres: sum(usable[offer.node].free(offer.gres) for offer in by_gres[gres]))
    return Request(tuple(offer.node for offer in by_gres[gres]), minutes, gres, hardware.exclusive)


def suits(offer: Offer, hardware: Hardware, toolkit: tuple[str, str] | None) -> bool:
    """Whether the node's driver is the one asked for, and goes with the image."""
    return not driver_warnings(offer.machine, hardware, offer.candidates(hardware), toolkit)


def release_of(toolkit: Toolkit | None) -> tuple[str, str] | None:
    return (toolkit.name, toolkit.version) if toolkit else None
