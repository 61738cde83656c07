"""Has a run's cards checked before they are used again, if it logged a GPU fault."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reprofarm.hardware.card_checks import CardChecks
from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.kernel_log import watching_kernel

_CARRIED_BY_AN_EXCEPTION = re.compile(r"\b(?:HIP|CUDA|ROCm) error")
_ALARMING = re.compile(r"GPU reset|uncorrectable hardware error")


@contextmanager
def watch_card_health(
    checks: CardChecks, machine: Machine, devices: Sequence[Device], log: Path
) -> Iterator[Callable[[], tuple[str, ...]]]:
    """As `watching_kernel`. Enter it under the lease. A run that ends in an error may have harmed a card too."""
    with watching_kernel(machine, devices, checks.host) as kernel_lines:
        try:
            yield kernel_lines
        finally:
            if devices and (fault := _gpu_fault(log, lines := kernel_lines())):
                checks.suspect(machine, devices, fault, lines)


def _gpu_fault(log: Path, kernel_lines: Sequence[str]) -> str | None:
    from reprofarm.logs.failures import find_failures

    said = log.read_text("utf-8", errors="replace") if log.exists() else ""
    for failure in find_failures("\n".join([said, *kernel_lines])):
        if failure.kind == "gpu-fault" or _CARRIED_BY_AN_EXCEPTION.search(failure.message):
            return failure.message.partition("\n")[0][:120]
    return next(filter(_ALARMING.search, kernel_lines), None)
