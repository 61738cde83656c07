"""The pool on the terminal."""

from collections.abc import Mapping, Sequence

from reprofarm.hardware.devices import Device
from reprofarm.runners.base import RunnerStatus
from reprofarm.views.terminal import field, say, table


def show_runners(runners: Sequence[RunnerStatus]) -> None:
    for runner in runners:
        say(f"{runner.name}: {runner.engine}, {runner.state}" + (", STAND-IN devices" if runner.stand_in else ""))
        field("note", *runner.notes)
        for node in runner.nodes:
            field("node", node.name)
            _show_hardware(node.devices, node.drivers)
        if not runner.nodes:
            _show_hardware(runner.devices, runner.drivers)


def _show_hardware(devices: Sequence[Device], drivers: Mapping[str, str]) -> None:
    field("driver", *(f"{vendor} {version}" for vendor, version in drivers.items()))
    if not devices:
        field("devices", "none")
        return
    rows = [("", d.render, d.vendor, d.model, d.arch, _gib(d.vram_bytes), d.card) for d in devices]
    headings = ("", "device", "vendor", "model", "arch", "memory", "card")
    table(headings, [["?" if part is None else part for part in row] for row in rows])


def _gib(size: int | None) -> str:
    return "?" if size is None else f"{size / 2**30:.0f} GiB"
