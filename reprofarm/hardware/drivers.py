"""Compares a machine's driver with what a setup expects. It only warns, since even the vendor's tables disagree."""

import re
from collections.abc import Iterable

from reprofarm.hardware.devices import Device, Machine
from reprofarm.scenario.schema import Hardware
from reprofarm.vendors import VENDORS, DriverRange, Vendor

_Version = tuple[int, ...]


def driver_warnings(
    machine: Machine, request: Hardware | None, devices: Iterable[Device], toolkit: tuple[str, str] | None
) -> list[str]:
    """Returns a sentence for each way in which the devices' driver does not suit the request or the image.

    `toolkit` is the image's, as a name and a release: ('dtk', '25.04.2').
    """
    vendors_in_use = {device.vendor for device in devices}
    warnings = []
    for vendor in VENDORS:
        if vendor.name not in vendors_in_use:
            continue
        driver = machine.drivers.get(vendor.name)
        if request and request.driver:
            warnings += _request_warnings(vendor, driver, request.driver)
        if toolkit and driver:
            warnings += _toolkit_warnings(vendor, driver, *toolkit)
    return warnings


def _request_warnings(vendor: Vendor, driver: str | None, wanted: str) -> list[str]:
    if driver and _same_driver(wanted, driver):
        return []
    return [f"The setup asks for driver {wanted}, but this machine's {vendor.title} driver is {driver or 'unknown'}."]


def _toolkit_warnings(vendor: Vendor, driver: str, toolkit: str, release: str) -> list[str]:
    warnings = []
    for suitable in vendor.driver_ranges:
        applies = suitable.toolkit == toolkit.lower() and _starts_with(_parse(release), _parse(suitable.release))
        if applies and _is_outside(driver, suitable):
            name = f"{suitable.toolkit.upper()} {release}"
            warnings.append(f"{name} is meant for {_describe_range(suitable)}, but this machine has {driver}.")
    return warnings


def _describe_range(suitable: DriverRange) -> str:
    if suitable.before:
        return f"a driver from {suitable.oldest} and older than {suitable.before}"
    return f"driver {suitable.oldest} or later"


def _is_outside(driver: str, suitable: DriverRange) -> bool:
    # In a package's name such as rock-5.7.1-6.2.18-V1.1.2, the module's version is the last that has no V.
    versions = re.findall(r"(?<![\d.vV])\d+(?:\.\d+)+", driver)
    if not versions:
        return False
    module_version = _parse(versions[-1])
    if module_version < _parse(suitable.oldest):
        return True
    return suitable.before is not None and module_version >= _parse(suitable.before)


def _same_driver(one: str, other: str) -> bool:
    """Says whether two names may mean the same driver.

    A package's name holds several versions, and a module's just one. So each version in the name that has fewer must
    be in the other too, where 6.3 counts as 6.3.16.
    """
    fewer, more = sorted((_versions_in(one), _versions_in(other)), key=len)
    if not fewer:
        return one.lower() == other.lower()
    for version in fewer:
        if not any(_starts_with(version, candidate) or _starts_with(candidate, version) for candidate in more):
            return False
    return True


def _versions_in(text: str) -> list[_Version]:
    return [_parse(version) for version in re.findall(r"\d+(?:\.\d+)+", text)]


def _parse(version: str) -> _Version:
    return tuple(int(number) for number in re.findall(r"\d+", version))


def _starts_with(version: _Version, prefix: _Version) -> bool:
    return version[: len(prefix)] == prefix
