"""Compares a clean cell that has a change with the unchanged cell, to see that its run did not skip the work."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.store.matrices import Cell, History
from reprofarm.store.results import Results
from reprofarm.studies.effect import notes_on, why_cut_short
from reprofarm.studies.matrix.plan import Planned
from reprofarm.studies.tally import RunCounts


def with_work_checked(
    ending: Iterable[Cell], running: Sequence[Planned], known: Mapping[str, Cell], store: Results
) -> Iterator[Cell]:
    """Yields the cells as they end. A clean one with a change waits for its unchanged cell, if that is to run too.

    `known` has the cells of earlier matrices, and those that this one reuses.
    """
    unchanged_key = {each.key: replace(each, fix=None, stack=None).key for each in running if each.change}
    cells = dict(known)
    unended = {each.key for each in running}
    waiting: list[Cell] = []
    for ended in ending:
        cells[ended.key] = ended
        unended.discard(ended.key)
        if ended.verdict == "clean" and ended.key in unchanged_key:
            waiting.append(ended)
        else:
            yield ended
        for cell in [each for each in waiting if unchanged_key[each.key] not in unended]:
            waiting.remove(cell)
            yield _checked(cell, cells.get(unchanged_key[cell.key]), store)
    yield from waiting


def _checked(cell: Cell, unchanged: Cell | None, store: Results) -> Cell:
    if cell.summary is None:
        return cell
    with suppress(BadInput):  # `gc` may have removed an earlier run
        clean = store.read(cell.summary.id)
        notes = notes_on(clean)
        if not notes:
            return cell
        cell = replace(cell, summary=replace(cell.summary, warnings=(*cell.summary.warnings, *notes)))
        failed = RunCounts(store.read(unchanged.summary.id)).sightings if unchanged and unchanged.summary else []
        if cause := why_cut_short([clean], failed, store):
            return replace(
                cell, verdict="unproven", outcome="unsettled", reason=cause, changed=False, history=History()
            )
    return cell
