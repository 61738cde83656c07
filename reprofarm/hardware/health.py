"""Keeps runs off a card whose memory another program has taken, or that a GPU fault has left unhealthy.

While a run lasts, the kernel's log is watched. A GPU fault in it, or in the run's own log, is noted in the lease file.
From then on every user of the machine checks the card before leasing it, until it passes and a run gets it again.
"""

import errno
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from reprofarm.hardware.devices import Card, Device, Machine
from reprofarm.hardware.host import THIS_HOST, Host
from reprofarm.hardware.lease_file import LeaseFile, device_region
from reprofarm.logs.failures import find_failures
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

BUSY_BYTES = 2 * 2**30  # an idle MI308X holds 287 MiB, and a desktop more
WAIT_SECONDS = 600.0
_RESET_SECONDS = 60.0
_STUCK_PERCENT = 90
_NO_SUCH_SENSOR = (errno.ENOENT, errno.EINVAL, errno.EOPNOTSUPP)
_MAX_KERNEL_LINES = 200

_GPU_ERROR_IN_EXCEPTION = re.compile(r"\b(?:HIP|CUDA|ROCm) error")
_SERIOUS_KERNEL_LINE = re.compile(r"GPU reset|uncorrectable hardware error")
_RESET_FAILED = re.compile(r"GPU reset\(\d+\) failed")
_GPU_DRIVER = re.compile(r"amdgpu|kfd|hycu|hydcu|NVRM|\[drm", re.IGNORECASE)
_PCI_ADDRESS = re.compile(r"\b[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}(?=\.\d|\))")
_RECORD_HEADER = re.compile(r"^\d+,\d+,\d+,[^;]*;")


class UnavailableCard(NamedTuple):
    """A card that no run of the farm holds, but that cannot be used now."""

    card: Card
    reason: str
    wait_seconds: float  # how long a run waits for it

    def __str__(self) -> str:
        return f"{self.card.label} {self.card.devices[0].render} {self.reason}"


class CardChecks(NamedTuple):
    """The checks of one machine's cards, with their limits. They read sysfs, and need no vendor tool."""

    host: Host = THIS_HOST
    busy_bytes: int = BUSY_BYTES  # a card with more memory in use is someone else's
    wait_seconds: float = WAIT_SECONDS  # how long a run waits for such a card

    def unavailable_cards(self, machine: Machine) -> list[UnavailableCard]:
        """Returns the cards that a run would not get now, other than those that are leased."""
        if not machine.cards:
            return []
        with self.host.lease_file(machine.root) as file:
            unavailable = self.check(file, machine, machine.cards, taken_renders(file, machine))
        logger.debug("checked %d cards; unavailable: %s", len(machine.cards), [str(card) for card in unavailable])
        return unavailable

    def check(
        self, file: LeaseFile, machine: Machine, cards: Sequence[Card], leased: Container[str]
    ) -> list[UnavailableCard]:
        """Returns those of the cards that are busy or unhealthy.

        `leased` holds the render paths that runs have. The memory and the load of such a card are the farm's own.
        """
        devices = [device for card in cards for device in card.devices]
        notes = dict(file.read_notes(regions_of(devices)))
        memory_in_use = read_memory_in_use(self.host, machine, cards)
        unavailable = []
        for card, used_bytes in zip(cards, memory_in_use, strict=True):
            fault = _noted_fault(card, notes)
            if fault and _RESET_FAILED.search(fault):
                unavailable.append(UnavailableCard(card, f"is unhealthy: the kernel could not reset it ({fault})", 0))
            elif not any(device.render in leased for device in card.devices):
                problem = self._check_unleased(machine, card, used_bytes, fault)
                if problem:
                    unavailable.append(problem)
        return unavailable

    def record_fault(
        self, machine: Machine, devices: Sequence[Device], fault: str, kernel_lines: Sequence[str]
    ) -> None:
        """Notes a GPU fault, so that the devices are checked before their next lease. Call it under their lease."""
        with self.host.lease_file(machine.root) as file:
            for device in devices:
                # Only the kernel may say that a reset failed. `fault` may come from what a scenario printed.
                note = _failed_reset(device, kernel_lines) or _RESET_FAILED.sub("GPU reset", fault)
                logger.debug("%s will be checked before its next lease, after: %s", device.render, note)
                file.write_note(device_region(device.render), note)

    def _check_unleased(
        self, machine: Machine, card: Card, used_bytes: int, fault: str | None
    ) -> UnavailableCard | None:
        if used_bytes > self.busy_bytes:
            reason = f"is busy: {_memory_size(used_bytes)} of its memory is taken by a program outside the farm"
            if fault:
                reason += f", or was not freed after a GPU fault ({fault})"
            return UnavailableCard(card, reason, self.wait_seconds)
        if not fault:
            return None
        symptom = self._why_unhealthy(machine, card)
        if not symptom:
            return None
        reason = f"is unhealthy: {symptom} after a GPU fault ({fault})"
        return UnavailableCard(card, reason, min(self.wait_seconds, _RESET_SECONDS))

    def _why_unhealthy(self, machine: Machine, card: Card) -> str | None:
        device_files = [os.path.join(machine.root, device.render.lstrip("/")) for device in card.devices]
        if self.host.missing(device_files):
            return "its device file is gone"
        sensors = [_sysfs_path(machine, card, name) for name in ("power/runtime_status", "gpu_busy_percent")]
        power, load = self.host.read_with_timeout(sensors)
        if isinstance(load, str):
            if _number(load) >= _STUCK_PERCENT:
                return f"it is {_number(load)}% busy with no run on it"
            return None
        # The driver refuses this reading during a reset, but also for a healthy card that sleeps.
        if load in _NO_SUCH_SENSOR or str(power).strip() == "suspended":
            return None
        return f"its driver does not answer ({os.strerror(load)})"


def read_memory_in_use(host: Host, machine: Machine, cards: Sequence[Card]) -> list[int]:
    """Returns how many bytes of each card's memory are in use. It is 0 where the driver does not say."""
    readings = host.read([_sysfs_path(machine, card, "mem_info_vram_used") for card in cards])
    return [_number(reading) for reading in readings]


def regions_of(devices: Sequence[Device]) -> list[int]:
    """Returns each device's region in the lease file."""
    return [device_region(device.render) for device in devices]


def taken_renders(file: LeaseFile, machine: Machine) -> set[str]:
    """Returns the render paths of the devices that other runs hold, or asked for first."""
    taken = file.taken(regions_of(machine.devices))
    return {device.render for device in machine.devices if device_region(device.render) in taken}


@contextmanager
def watch_card_health(
    checks: CardChecks, machine: Machine, devices: Sequence[Device], log: Path
) -> Iterator[Callable[[], tuple[str, ...]]]:
    """Watches the kernel's log as `watch_kernel_log` does, and at the end records any GPU fault in it or in `log`.

    Enter it under the lease. It also looks after a run that ends in an error, which may have harmed a card too.
    """
    with watch_kernel_log(machine, devices, checks.host) as kernel_lines:
        try:
            yield kernel_lines
        finally:
            if devices:
                lines = kernel_lines()
                if fault := _find_gpu_fault(log, lines):
                    checks.record_fault(machine, devices, fault, lines)


@contextmanager
def watch_kernel_log(
    machine: Machine, devices: Sequence[Device], host: Host = THIS_HOST
) -> Iterator[Callable[[], tuple[str, ...]]]:
    """Yields a function that returns what the kernel has logged about the devices since the block began.

    It returns no lines where this user may not read the kernel's log.
    """
    if not devices:
        yield lambda: ()
        return
    lines: list[str] = []
    with host.kernel_log(machine.root) as kernel_log:

        def lines_so_far() -> tuple[str, ...]:
            for line in _messages(kernel_log.new_records()):
                if _is_about(line, devices):
                    lines.append(line)
            # Of a flood, the start and the end are kept. The end shows whether the card came back.
            half = _MAX_KERNEL_LINES // 2
            del lines[half:-half]
            return tuple(lines)

        yield lines_so_far


def _messages(records: str) -> list[str]:
    """Returns the text of /dev/kmsg's records. A line that starts with a space holds a record's metadata."""
    return [_RECORD_HEADER.sub("", line) for line in records.splitlines() if not line.startswith(" ")]


def _is_about(line: str, devices: Sequence[Device]) -> bool:
    """Says whether a line is from a GPU driver, and does not name another card."""
    if not _GPU_DRIVER.search(line):
        return False
    address = _PCI_ADDRESS.search(line)
    if address is None:
        return True
    return any(device.card is None or device.card.startswith(address[0]) for device in devices)


def _find_gpu_fault(log: Path, kernel_lines: Sequence[str]) -> str | None:
    output = log.read_text("utf-8", errors="replace") if log.exists() else ""
    for failure in find_failures("\n".join([output, *kernel_lines])):
        if failure.kind == "gpu-fault" or _GPU_ERROR_IN_EXCEPTION.search(failure.message):
            return failure.message.partition("\n")[0][:120]
    for line in kernel_lines:
        if _SERIOUS_KERNEL_LINE.search(line):
            return line
    return None


def _failed_reset(device: Device, kernel_lines: Sequence[str]) -> str | None:
    for line in kernel_lines:
        # The last two characters of a card's address are its PCI function.
        if _RESET_FAILED.search(line) and (device.card is None or device.card[:-2] in line):
            return line
    return None


def _noted_fault(card: Card, notes: dict[int, str]) -> str | None:
    for region in regions_of(card.devices):
        if region in notes:
            return notes[region]
    return None


def _sysfs_path(machine: Machine, card: Card, name: str) -> str:
    """Returns the path of one of a card's readings. Of its partitions, the first is the PCI device."""
    render_name = os.path.basename(card.devices[0].render)
    return os.path.join(machine.root, "sys/class/drm", render_name, "device", name)


def _number(reading: str | int) -> int:
    """Returns the number in a file's text, or 0 for other text and for an errno."""
    if isinstance(reading, str) and re.fullmatch(r"[0-9]{1,20}", reading.strip()):
        return int(reading.strip())
    return 0


def _memory_size(size: int) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GiB"
    return f"{size // 2**20} MiB"
