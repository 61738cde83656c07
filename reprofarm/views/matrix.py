"""A finished matrix, on the terminal and as JSON."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from reprofarm.store.matrices import Cell
from reprofarm.store.summary import Summary
from reprofarm.studies.effect import UNSEEN_SERVING, UNSEEN_WORK
from reprofarm.views.runs import log_place
from reprofarm.views.terminal import field, headline, say, table

if TYPE_CHECKING:
    from reprofarm.studies.matrix.study import MatrixAnswer

_LISTED_CELLS = 200  # past this, the table leaves out the cells that need no look
_LISTS = ("devices", "assumed", "warnings", "passed_over", "kernel_lines", "results")
_FOR_THE_STORE = ("summary", "history", "inputs", "build_digest", "run_inputs", "order")
_UNRUN = dict.fromkeys(Summary.__struct_fields__) | dict.fromkeys(_LISTS, ()) | {"runs": 0, "seen": 0, "errors": 0}


def matrix_json(answer: "MatrixAnswer") -> dict[str, Any]:
    changes = [cell.key for cell in answer.cells if cell.changed]
    return asdict(answer) | {"cells": [_as_repro_result(cell) for cell in answer.cells], "changes": changes}


def _as_repro_result(cell: Cell) -> dict[str, Any]:
    own = {key: value for key, value in asdict(cell).items() if key not in _FOR_THE_STORE}
    return (asdict(cell.summary) if cell.summary else _UNRUN) | own


def show_matrix(answer: "MatrixAnswer") -> None:
    _show_table(answer.cells)
    _show_cells("Changed since the last matrix", [cell for cell in answer.cells if cell.changed])
    for outcome, title in (("newly-fixed", "Newly fixed"), ("unexpected", "Unexpected"), ("unsettled", "Unsettled")):
        _show_cells(title, [cell for cell in answer.cells if cell.outcome == outcome and not cell.changed])
    _show_reasons("Faults of the farm", [cell for cell in answer.cells if cell.outcome == "error"])
    _show_reasons("Skipped", [cell for cell in answer.cells if cell.outcome == "skipped"])
    say()
    headline(answer.verdict, f"{len(answer.cells)} cells: {describe_counts(answer.counts) or 'none ran'}")
    compared = any(cell.previous for cell in answer.cells)
    field("changes", compared and not any(cell.changed for cell in answer.cells) and "none since the last matrix")
    field("reused", (reused := sum(cell.reused for cell in answer.cells)) and f"{reused} earlier verdicts")
    field("stand-ins", (count := sum(_stood_in(cell) for cell in answer.cells)) and f"{count} cells, marked *")
    field("warning", *_work_not_seen(answer.cells))
    field("set aside", *(f"{name}: {why}" for name, why in answer.set_aside.items()))
    field("not loaded", *(problem.error for problem in answer.problems))


def _work_not_seen(cells: Sequence[Cell]) -> list[str]:
    """Returns a line for each scenario whose changed cells were clean with nothing to show their work."""
    warned = {(cell.scenario, note) for cell in cells if cell.summary for note in cell.summary.warnings}
    lines = [f"{scenario}: {note}" for scenario, note in sorted(warned) if note in (UNSEEN_WORK, UNSEEN_SERVING)]
    return lines[:_LISTED_CELLS]


def describe_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {outcome.replace('-', ' ')}" for outcome, count in counts.items())


def describe_variant(cell: Cell) -> str:
    return f"fix {cell.fix}" if cell.fix else f"stack {cell.stack}" if cell.stack else "unchanged"


def describe_hardware(cell: Cell) -> str:
    return cell.hardware + (f", driver {cell.driver}" if cell.driver else "")


def _stood_in(cell: Cell) -> bool:
    return cell.has_verdict and cell.stand_in is not None


def _show_table(cells: Sequence[Cell]) -> None:
    if len(cells) > _LISTED_CELLS:
        cells = [cell for cell in cells if cell.outcome not in ("as-expected", "skipped")][:_LISTED_CELLS]
    if cells:
        table(("scenario", "setup", "change", "hardware", "expected", "verdict", "runs", "outcome"), map(_row, cells))


def _row(cell: Cell) -> tuple[object, ...]:
    hardware = describe_hardware(cell) + (" *" if _stood_in(cell) else "")
    runs = "reused" if cell.reused else cell.summary.runs if cell.summary and cell.has_verdict else ""
    return cell.scenario, cell.setup, describe_variant(cell), hardware, cell.expected, cell.verdict, runs, cell.outcome


def _show_cells(title: str, cells: Sequence[Cell]) -> None:
    if cells:
        say(f"\n{title}")
    for cell in cells:
        shift = f"{cell.previous} -> " if cell.changed else ""
        say(f"  {cell.key}: {shift}{cell.verdict}" + (f" ({cell.outcome.replace('-', ' ')})" if cell.changed else ""))
        field("failure", cell.summary and cell.summary.failure, indent=4)
        field("why", cell.reason, indent=4)
        field("stand-in", cell.stand_in, indent=4)
        field("log", cell.summary and log_place(cell.summary), indent=4)


def _show_reasons(title: str, cells: Sequence[Cell]) -> None:
    by_reason: dict[str, list[Cell]] = {}
    for cell in cells:
        by_reason.setdefault(cell.reason, []).append(cell)
    if by_reason:
        say(f"\n{title}")
    for reason, alike in list(by_reason.items())[:_LISTED_CELLS]:
        say(f"  {alike[0].key}{f' and {len(alike) - 1} more' if alike[1:] else ''}: {reason}")
