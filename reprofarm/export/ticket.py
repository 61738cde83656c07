"""What of a scenario is the reporter's own text. A ticket may be private, so an export holds it only on request."""

from contextlib import suppress
from pathlib import Path

from reprofarm.export.data import Dossier
from reprofarm.intake.writing import RECORD_NAME, REPORT_NAME, SNAPSHOT_NAME
from reprofarm.text import decode

_LONGEST_SCRIPT = 2**20


def ticket_files(dossier: Dossier) -> list[Path]:
    """The files in which `capture` keeps the report, unless the run needs them."""
    folder = dossier.scenario.folder
    if not (folder / RECORD_NAME).exists():
        return [Path(REPORT_NAME)] if (folder / REPORT_NAME).exists() and not _is_read(dossier, REPORT_NAME) else []
    names = [name for name in (REPORT_NAME, RECORD_NAME, SNAPSHOT_NAME) if (folder / name).exists()]
    return [Path(name) for name in names if not any(name in command for command in _commands(dossier))]


def own_title(dossier: Dossier) -> str | None:
    """The scenario's title. None if that is still the heading of the report."""
    with suppress(OSError):
        report = decode((dossier.scenario.folder / REPORT_NAME).read_bytes())
        heading = report.strip().partition("\n")[0].lstrip("#")
        if heading.split() == dossier.scenario.title.split():
            return None
    return dossier.scenario.title


def _commands(dossier: Dossier) -> list[str]:
    setup = dossier.built
    return [setup.launch, *setup.build, *(probe.run for probe in setup.probes if probe.run)]


def _is_read(dossier: Dossier, name: str) -> bool:
    """In a scenario that was written by hand, a file of that name may be an input."""
    files = [path for pattern in ("*.py", "*.sh") for path in dossier.scenario.folder.glob(pattern) if path.is_file()]
    scripts = [decode(path.read_bytes()) for path in files if path.stat().st_size <= _LONGEST_SCRIPT]
    return any(name in text for text in (*_commands(dossier), *scripts))
