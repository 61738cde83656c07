"""A runner's cards, their device files and their driver."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from reprofarm.admin.doctor.result import CheckResult
from reprofarm.errors import FarmFault
from reprofarm.hardware.access import container_access
from reprofarm.hardware.devices import Machine, describe_devices
from reprofarm.runners.base import Runner
from reprofarm.scenario.schema import Scenario
from reprofarm.vendors import Vendor, vendor_with_id

_CARD_CLASSES = ("0x03", "0x0b40", "0x12")  # display controllers, co-processors and accelerators
_LOAD_THE_DRIVER = "install and load the vendor's kernel driver; in a container, map its device files in"


def cards(machine: Machine, *, is_stand_in: bool) -> Iterator[CheckResult]:
    on = f" on {machine.name}" if machine.name else ""
    if machine.devices:
        label = " (STAND-IN: no real hardware)" if is_stand_in else ""
        yield CheckResult("devices", "ok", f"{describe_devices(machine.devices)}{on}{label}")
    else:
        yield CheckResult("devices", "ok", f"no GPU or DCU{on}, so only setups without `hardware` can run")
    for note in machine.notes:
        mend = _LOAD_THE_DRIVER if "left out" in note else "see the runner's keys in pool.yaml"
        yield CheckResult("devices", "warning", f"{machine.name}: {note}" if machine.name else note, mend)
    for vendor in dict.fromkeys(filter(None, (device.vendor for device in machine.devices))):
        version = machine.drivers.get(vendor)
        yield CheckResult("driver", "ok" if version else "unchecked", f"{vendor} {version or 'gives no version'}{on}")


def undriven_cards(machine: Machine) -> Iterator[CheckResult]:
    """Of this machine: cards on the PCI bus that no driver offers."""
    absent = {vendor.name: vendor for vendor in _on_the_bus(Path(machine.root))}
    for device in machine.devices:
        absent.pop(device.vendor or "", None)
    for vendor in absent.values():
        detail = f"the PCI bus has a card of {vendor.title}'s, but no driver offers it for compute"
        yield CheckResult("driver", "warning", detail, _LOAD_THE_DRIVER)
    if not (absent or machine.devices):
        yield CheckResult("driver", "ok", "none is needed")


def _on_the_bus(root: Path) -> Iterator[Vendor]:
    for folder in root.glob("sys/bus/pci/devices/*"):
        with suppress(OSError, ValueError):
            vendor = vendor_with_id(int((folder / "vendor").read_text(), 16))
            if vendor and (folder / "class").read_text().startswith(_CARD_CLASSES):
                yield vendor


def device_files(machine: Machine, *, as_this_user: bool) -> Iterator[CheckResult]:
    """Of this machine. An engine opens them as root; without one, this user must be able to."""
    try:
        access = container_access(machine, machine.devices)
    except FarmFault as fault:
        yield CheckResult("devices", "fault", str(fault), _LOAD_THE_DRIVER)
        return
    yield from (CheckResult("devices", "warning", warning, _LOAD_THE_DRIVER) for warning in access.warnings)
    if as_this_user and (shut := [node for node in access.nodes.values() if not os.access(node, os.R_OK | os.W_OK)]):
        mend = f"join its group (`sudo usermod -aG {os.stat(shut[0]).st_gid} $USER`) and log in again"
        yield CheckResult("permissions", "fault", f"this user may not open {shut[0]}", mend)


def unsuited_scenarios(runner: Runner, scenarios: Sequence[Scenario]) -> Iterator[CheckResult]:
    unsuited = [
        f"{scenario.name} ({setup.name})"
        for scenario in scenarios
        for setup in scenario.setups
        if setup.hardware and runner.has_hardware(setup.hardware) and not runner.has_driver_for(setup)
    ]
    if unsuited:
        named = ", ".join(unsuited[:5]) + (f" and {len(unsuited) - 5} more" if unsuited[5:] else "")
        mend = "install the driver that the setup or its toolkit asks for; until then, runs carry a warning"
        yield CheckResult("driver", "warning", f"it is not the driver for {named}", mend)
