"""What one check found."""

from typing import Literal

from reprofarm.value import Value

Subject = Literal["workspace", "engine", "permissions", "devices", "driver", "disk", "index"]


class CheckResult(Value, frozen=True):
    check: Subject
    state: Literal["ok", "warning", "fault", "unchecked"]
    detail: str
    mend: str | None = None
    runner: str | None = None  # None for the machine that the farm runs on
