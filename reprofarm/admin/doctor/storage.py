"""Room on a disk, and the right to write there."""

import os
import shutil
from pathlib import Path

from reprofarm.admin.doctor.result import CheckResult
from reprofarm.files import human_size

TOO_LITTLE = 10**9
ROOM_FOR_IMAGES = 20 * 10**9  # vLLM's packages take 13 GB, and a vendor's image several times that


def room(what: str, folder: Path, mend: str, wanted: int = TOO_LITTLE) -> CheckResult:
    try:
        free = shutil.disk_usage(_nearest(folder)).free
    except OSError as error:
        return CheckResult("disk", "unchecked", f"{folder}, which holds {what}, cannot be measured: {error.strerror}")
    return judge_room(what, folder, free, mend, wanted)


def judge_room(what: str, folder: Path, free: int, mend: str, wanted: int) -> CheckResult:
    detail = f"{human_size(free)} free for {what}, in {folder}"
    if free >= wanted:
        return CheckResult("disk", "ok", detail)
    return CheckResult("disk", "fault" if free < TOO_LITTLE else "warning", detail, mend)


def writable(what: str, folder: Path, mend: str) -> CheckResult:
    nearest = _nearest(folder)
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        return CheckResult("permissions", "ok", f"{what} can be written to {folder}")
    return CheckResult("permissions", "fault", f"{what} cannot be written to {folder}", mend)


def _nearest(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if os.path.lexists(each))
