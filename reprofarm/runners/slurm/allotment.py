"""The devices that Slurm gave to a job."""

import os
from collections.abc import Mapping, Sequence

from reprofarm.errors import Blocked
from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.selection import choose, describe, mismatch
from reprofarm.runners.slurm import tools
from reprofarm.runners.slurm.allocation import Allocation
from reprofarm.runners.slurm.cluster import Node
from reprofarm.runners.slurm.gres import allotted_indices
from reprofarm.runners.slurm.offers import Sighting, narrowed
from reprofarm.runners.slurm.outcomes import NodeUnfit
from reprofarm.scenario.schema import Hardware
from reprofarm.value import Value


class Allotment(Value, frozen=True):
    machine: Machine = Machine()
    devices: tuple[Device, ...] = ()
    taken: str | None = None  # why one of them cannot be used now


def allotment_of(allocation: Allocation, node: Node, sighting: Sighting, request: Hardware, busy: int) -> Allotment:
    """`busy` is the memory in use, in bytes, above which a card is someone else's."""
    job = tools.call("scontrol", "--details", "show", "job", allocation.id)
    given = allotted_machine(node, sighting, {gres.name: allotted_indices(job, gres.name) for gres in node.gres})
    if (devices := choose(given, request)) is None:
        lack = mismatch(given, request)
        raise Blocked(f"it needs {describe(request)}, but what Slurm allotted on {node.name} {lack}")
    return Allotment(sighting.machine, devices, _taken(allocation, sighting.machine, devices, busy))


def allotted_machine(node: Node, sighting: Sighting, indices: Mapping[str, Sequence[int]]) -> Machine:
    """Raises NodeUnfit rather than guess, since a wrong guess is another job's card."""
    machine, renders = sighting.machine, set[str]()
    for name, chosen in indices.items():
        units = sighting.units(node, name)
        if chosen and _sees_only_its_own(sighting, len(chosen)):
            return machine
        renders.update(render for index in chosen for unit in units[index : index + 1] for render in unit.renders)
    if not renders:
        mend = "give each its render node as `File` in gres.conf"
        raise NodeUnfit(f"Slurm does not say which of the cards on {node.name} are the job's: {mend}", node.name)
    if unseen := sorted(renders - {device.render for device in machine.devices}):
        raise NodeUnfit(f"Slurm allotted {unseen[0]}, but the driver on {node.name} shows no such card", node.name)
    return narrowed(machine, renders)


def _sees_only_its_own(sighting: Sighting, allotted: int) -> bool:
    return sighting.is_partial and allotted in (len(sighting.machine.cards), len(sighting.machine.devices))


def _taken(allocation: Allocation, machine: Machine, devices: Sequence[Device], busy: int) -> str | None:
    """A card of which the job has only some partitions is meant to have other users."""
    cards = [card for card in machine.cards if set(card.devices) <= set(devices)]
    names = (os.path.basename(card.devices[0].render) for card in cards)
    files = [os.path.join(machine.root, "sys/class/drm", name, "device/mem_info_vram_used") for name in names]
    for card, reading in zip(cards, allocation.link.ask("read", files), strict=True):
        if isinstance(reading, str) and reading.strip().isdecimal() and (used := int(reading)) > busy:
            size = f"{used / 2**30:.1f} GiB"
            return f"{card.label} {card.devices[0].render} is busy: {size} of its memory is taken outside Slurm"
    return None
