"""What is said as a shell opens. It goes to standard error, which leaves standard output to the shell."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from reprofarm.admin.shell import ShellTarget
from reprofarm.hardware.devices import Device, describe_devices
from reprofarm.scenario.changes import describe_change
from reprofarm.studies.trial import STAND_IN_DEVICES
from reprofarm.views.terminal import field, say


def stand_in_label(visit: ShellTarget) -> str | None:
    on_stand_ins = visit.job.setup.hardware and visit.runner.config.stand_in_root
    return " ".join(filter(None, (visit.job.setup.stand_in, STAND_IN_DEVICES if on_stand_ins else None))) or None


def show_shell_banner(visit: ShellTarget, devices: tuple[Device, ...], warnings: Sequence[str]) -> None:
    job, setup = visit.job, visit.job.setup
    with redirect_stdout(sys.stderr):
        say(f"A shell in {job.scenario}, setup {setup.name}, on {visit.runner.config.name}. `exit` discards it.")
        field("run", visit.run)
        field("change", visit.change and describe_change(visit.change))
        field("stand-in", stand_in_label(visit))
        field("devices", devices and f"{describe_devices(devices)}: {', '.join(each.render for each in devices)}")
        field("warning", *job.environment.notes, *warnings)
        field("launch", setup.launch.strip(), "(type `launch`, or press the up arrow)")
        field("ready", setup.ready)
    sys.stderr.flush()
