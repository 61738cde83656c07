"""Keeps two runs off one device, across the threads, processes, users and workspaces of a machine.

A run takes all its devices or none, so runs cannot deadlock. While it waits, later runs leave alone the devices that
it could use, so it cannot starve; they may take any others.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from reprofarm.errors import Blocked, FarmFault
from reprofarm.hardware.card_checks import CardChecks, KeptOut, lanes_of, taken_renders
from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.host import THIS_HOST
from reprofarm.hardware.lease_file import EXCLUSIVE_QUEUE, MACHINE_LANE, SUPPORTED, LeaseFile
from reprofarm.hardware.selection import candidates, choose, describe, mismatch
from reprofarm.scenario.schema import Hardware

_POLL_SECONDS = 0.025
_SLOW_POLL_SECONDS = 0.25  # where a look crosses the network, or probes a card
_FREEING_SECONDS = 3  # the memory of a run that has just ended may still be counted
_DEFAULT_CHECKS = CardChecks()


@contextmanager
def lease(
    machine: Machine,
    request: Hardware | None,
    *,
    on_wait: Callable[[str], None],
    cancelled: threading.Event | None = None,
    checks: CardChecks = _DEFAULT_CHECKS,
) -> Iterator[tuple[Device, ...]]:
    """Holds devices of `checks.host` for the block, waiting for them if need be.

    Do not nest leases: the inner one would queue behind runs that wait for the outer one.
    Raises Blocked if the machine could never serve the request, and FarmFault if cancelled while waiting, or if
    cards that it cannot do without stay busy or unhealthy.
    """
    if request and (lack := mismatch(machine, request)):
        raise Blocked(f"It needs {describe(request)}, and this machine {lack}.")
    if not SUPPORTED and request is None and checks.host is THIS_HOST:
        yield ()  # not Linux, so there are no devices and no exclusive runs to keep clear of
        return
    with checks.host.lease_file(machine.root) as file:
        claim = _Claim(file, machine, request, checks)
        devices = claim.take()
        yield claim.wait(on_wait, cancelled or threading.Event()) if devices is None else devices


class _Claim:
    def __init__(self, file: LeaseFile, machine: Machine, request: Hardware | None, checks: CardChecks) -> None:
        self._file, self._machine, self._request, self._checks = file, machine, request, checks
        self._usable = candidates(machine, request) if request else ()
        self._kept_out: list[KeptOut] = []
        self._queues: Sequence[int] = ()

    def take(self) -> tuple[Device, ...] | None:
        file, request = self._file, self._request
        exclusive = request is not None and request.exclusive
        self._kept_out = []
        if file.is_taken(MACHINE_LANE if exclusive else EXCLUSIVE_QUEUE) or not file.hold(MACHINE_LANE, not exclusive):
            return None
        devices = self._take_devices(request) if request else ()
        if devices is None:
            file.release(MACHINE_LANE)
        return devices

    def _take_devices(self, request: Hardware) -> tuple[Device, ...] | None:
        file, machine = self._file, self._machine
        cards = [card for card in machine.cards if card.devices[0] in self._usable]
        while True:
            leased = taken_renders(file, machine)
            self._kept_out = self._checks.kept_out(file, machine, cards, leased)
            if (devices := choose(machine, request, leased | _renders(self._kept_out))) is None:
                return None
            if all(map(file.hold, lanes := lanes_of(devices))):
                file.erase_notes(lanes)
                return devices
            for lane in lanes:  # another run was quicker: look again
                file.release(lane)

    def wait(self, on_wait: Callable[[str], None], cancelled: threading.Event) -> tuple[Device, ...]:
        told, hindered_since = None, time.monotonic()
        while True:
            is_hindered = self._is_hindered(self._kept_out)
            hindered_since = hindered_since if is_hindered else time.monotonic()
            self._give_up_after(hindered_for := time.monotonic() - hindered_since)
            # A run that only a stranger or a repair can help must not keep the other cards idle.
            self._queue_in(() if hindered_for > _FREEING_SECONDS else self._lanes_to_queue_in())
            if told != is_hindered:
                told = is_hindered
                on_wait(f"Waiting for {self._hindrance() if is_hindered else self._wanted()}.")
            is_cheap = self._checks.host is THIS_HOST and not self._kept_out
            if cancelled.wait(_POLL_SECONDS if is_cheap else _SLOW_POLL_SECONDS):
                raise FarmFault(f"Cancelled while waiting for {self._wanted()}.")
            if (devices := self.take()) is not None:
                self._queue_in(())
                return devices

    def _is_hindered(self, kept_out: Sequence[KeptOut]) -> bool:
        """Whether it could not be served even if every run of the farm ended."""
        return bool(self._request and kept_out and not choose(self._machine, self._request, _renders(kept_out)))

    def _give_up_after(self, waited: float) -> None:
        if self._is_hindered([each for each in self._kept_out if each.patience <= waited]):
            raise FarmFault(f"Gave up after {waited:.0f} s of waiting for {self._hindrance()}.")

    def _queue_in(self, lanes: Sequence[int]) -> None:
        """Its place in a queue is that of its arrival, also when it comes back."""
        if lanes != self._queues:
            for lane in self._queues:
                self._file.leave_queue(lane)
            for lane in lanes:
                self._file.join_queue(lane)
            self._queues = lanes

    def _lanes_to_queue_in(self) -> list[int]:
        exclusive = self._request is not None and self._request.exclusive
        return [MACHINE_LANE, *([EXCLUSIVE_QUEUE] if exclusive else lanes_of(self._usable))]

    def _hindrance(self) -> str:
        assert self._request is not None
        return f"{describe(self._request)}: {'; '.join(map(str, self._kept_out))}"

    def _wanted(self) -> str:
        if self._request is None:
            return "a run that needs the whole machine to end"
        if self._request.exclusive:
            return "the whole machine, which other runs are using"
        return f"{describe(self._request)}, which other runs are using or asked for first"


def _renders(kept_out: Sequence[KeptOut]) -> set[str]:
    return {device.render for each in kept_out for device in each.card.devices}
