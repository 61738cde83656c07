"""From a dossier to a folder, and what the terminal says of it."""

from pathlib import Path

from reprofarm.errors import BadInput
from reprofarm.export.censor import Censor
from reprofarm.export.comment import comment, verdict_of
from reprofarm.export.contents import Contents
from reprofarm.export.data import Dossier
from reprofarm.export.folder import File, write_folder
from reprofarm.export.ticket import own_title, ticket_files
from reprofarm.studies.farm import Farm
from reprofarm.value import Value
from reprofarm.views.terminal import field, say

COMMENT_NAME = "COMMENT.md"


class Exported(Value, frozen=True, kw_only=True):
    scenario: str
    setup: str
    stand_in: str | None
    fix: str | None
    path: Path
    comment: Path
    verdict: str | None  # of the stored runs; None if there are none
    runs: int
    files: tuple[str, ...]
    notes: tuple[str, ...]


def check_destination(farm: Farm, out: Path) -> None:
    for folder in (farm.workspace.scenarios, farm.workspace.images):
        if out.resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"--out is inside {folder}, where it would become part of a run; give another folder")
    if out.exists() and not out.is_dir():
        raise BadInput("is a file; give a folder as --out", file=out)


def write_export(farm: Farm, dossier: Dossier, out: Path, language: str, *, with_report: bool = False) -> Exported:
    censor, run = Censor(dossier.scenario, farm.workspace.root, farm.pool), dossier.runs.telling
    contents = Contents(dossier, censor, left_out=[] if with_report else ticket_files(dossier))
    title = dossier.scenario.title if with_report else own_title(dossier)
    text = comment(dossier, title, language, censor, contents.withheld)
    files = contents.files() | {COMMENT_NAME: File(text.encode())}
    write_folder(out, files)
    return Exported(
        scenario=dossier.scenario.name,
        setup=dossier.setup.name,
        stand_in=run.stand_in if run else dossier.setup.stand_in,
        fix=dossier.fix,
        path=out,
        comment=out / COMMENT_NAME,
        verdict=verdict_of(dossier.runs),
        runs=len(dossier.runs.results),
        files=tuple(_printable(name) for name, file in sorted(files.items()) if file.kind != "folder"),
        notes=tuple(map(_printable, (*_gaps(dossier), *contents.notes))),
    )


def _printable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="replace").decode()


def _gaps(dossier: Dossier) -> list[str]:
    gaps = {
        "No stored run fits the scenario as it is, and the comment says so: `repro` it first.": dossier.runs.results,
        "The packages are not locked, as no engine here could resolve them against the image.": dossier.lock,
    }
    return [gap for gap, filled in gaps.items() if not filled]


def show_exported(exported: Exported) -> None:
    fix = f", with the fix {exported.fix}" if exported.fix else ""
    say(f"Exported {exported.scenario}, setup {exported.setup}{fix}, to {exported.path}")
    field("run", exported.path / "run.sh")
    field("paste", exported.comment)
    field("stand-in", exported.stand_in)
    field("note", *exported.notes)
