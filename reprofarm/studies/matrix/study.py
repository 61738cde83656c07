"""Does each known bug still reproduce, does each fix still hold, and what does the next stack break?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal

from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.files import digest
from reprofarm.scenario.listing import Problem, load_each
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.pool import Stack
from reprofarm.scenario.schema import Scenario
from reprofarm.store.matrices import Cell, Closing, Matrix
from reprofarm.studies.farm import Farm
from reprofarm.studies.matrix.plan import Planned, variants
from reprofarm.studies.matrix.scheduler import Watcher
from reprofarm.studies.matrix.session import MatrixPool
from reprofarm.studies.matrix.work_check import with_work_checked
from reprofarm.studies.parallel import side_by_side
from reprofarm.studies.repro import MAX_REPEAT
from reprofarm.value import Value
from reprofarm.verdict.sequential import DEFAULT_BUDGET

MatrixVerdict = Literal["as-expected", "unexpected", "unproven"]
_CHECKS_AT_ONCE = 4  # as many as the scheduler builds at once
_NEVER = datetime.min.replace(tzinfo=UTC)


class MatrixAnswer(Value, frozen=True, kw_only=True):
    id: str
    verdict: MatrixVerdict
    strict: bool
    counts: dict[str, int]  # by outcome
    cells: tuple[Cell, ...]
    set_aside: dict[str, str]
    problems: tuple[Problem, ...]  # scenarios that could not be loaded


def matrix(
    farm: Farm,
    *,
    select: Sequence[str] = (),
    tags: Sequence[str] = (),
    stacks: Sequence[str] = (),
    runner: str | None = None,
    jobs: int | None = None,
    resume: bool = False,
    changed: bool = False,
    strict: bool = False,
    seconds: float | None = None,
    budget: int = DEFAULT_BUDGET,
    watcher: Watcher | None = None,
) -> MatrixAnswer:
    """Runs the chosen cells. After `seconds` none is started. `budget` is `verify`'s, for each cell that changed."""
    _check(jobs, budget)
    watcher, chosen_stacks = watcher or Watcher(), _stacks_named(farm.pool.stacks, stacks)
    scenarios, problems = _scenarios(farm, select, tags)
    wanted = [each for scenario in scenarios for each in variants(scenario, chosen_stacks, only_stacks=bool(stacks))]
    if stacks and not (wanted or problems):
        raise BadInput(f"--stack {', '.join(stacks)} applies to none of these scenarios; see its `tags` in the pool")
    session = MatrixPool(farm, runner=runner, jobs=jobs, budget=budget, seconds=seconds, watcher=watcher)
    planned = [cell for variant in wanted for cell in session.planner.cells(variant)]
    selection = digest(sorted(select), sorted(tags), sorted(stacks), runner)
    resumed = _unfinished(farm, session, selection) if resume else None
    cells = _reusable(farm, session, planned, resumed, changed)
    rest = _in_order([each for each in planned if each.key not in cells], session.earlier if seconds else {})
    watcher.planned(len(rest))
    with (
        session.matrices.journal(selection, resumed.id if resumed else None) as journal,
        closing(session.run(rest)) as ending,
    ):
        for cell in cells.values():
            journal.add(cell)
        for cell in with_work_checked(ending, rest, session.earlier | cells, farm.results):
            journal.add(cell)
            cells[cell.key] = cell
            watcher.ended(cell)
        journal.add(Closing(ended=datetime.now(UTC), set_aside=session.set_aside))
    ordered = tuple(cells[each.key] for each in planned)
    return MatrixAnswer(
        id=journal.id,
        verdict=_verdict(ordered, strict),
        strict=strict,
        counts=dict(Counter(cell.outcome for cell in ordered)),
        cells=ordered,
        set_aside=session.set_aside,
        problems=tuple(problems),
    )


def _check(jobs: int | None, budget: int) -> None:
    if jobs is not None and jobs < 1:
        raise BadInput(f"--jobs must be 1 or more, not {jobs}")
    if not 2 <= budget <= MAX_REPEAT:
        raise BadInput(f"--budget must be from 2 to {MAX_REPEAT} runs, not {budget}")


def _stacks_named(known: Mapping[str, Stack], names: Sequence[str]) -> Mapping[str, Stack]:
    for name in names:
        if name not in known:
            mend = suggestion(name, known) if known else "add it under `stacks` in pool.yaml"
            raise BadInput(f"the pool has no stack {quoted(name)}; {mend}")
    return {name: known[name] for name in names} or known


def _scenarios(farm: Farm, select: Sequence[str], tags: Sequence[str]) -> tuple[list[Scenario], list[Problem]]:
    """A choice that matches nothing is a slip, and must not pass for a green matrix."""
    names, chosen = farm.workspace.names(), set[str]()
    for glob in select:
        pattern = glob.removeprefix("scenarios/").rstrip("/")
        if not (matching := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
            raise BadInput(f"--select {quoted(glob)} matches no scenario; {suggestion(pattern, names)}")
        chosen |= matching
    scenarios, problems = load_each(farm.workspace, [name for name in names if not select or name in chosen])
    known = {tag.casefold() for scenario in scenarios for tag in scenario.tags}
    for tag in tags:
        if tag.casefold() not in known and not problems:
            raise BadInput(f"no scenario has the tag {quoted(tag)}; {suggestion(tag, known) if known else 'add it'}")
    wanted = {tag.casefold() for tag in tags}
    return [each for each in scenarios if not tags or wanted & {tag.casefold() for tag in each.tags}], problems


def _unfinished(farm: Farm, session: MatrixPool, selection: str) -> Matrix | None:
    """The latest matrix of the same cells, unless it was completed: its results would pass for tonight's."""
    earlier = filter(None, map(session.matrices.read, reversed(session.matrices.ids())))
    last = next((each for each in earlier if each.opening.selection == selection), None)
    if last and (last.closing is None or any(cell.out_of_time or cell.outcome == "error" for cell in last.cells)):
        return last
    farm.progress.note("No unfinished matrix has these cells, so a new one starts.")
    return None


def _reusable(
    farm: Farm, session: MatrixPool, planned: Sequence[Planned], resumed: Matrix | None, changed: bool
) -> dict[str, Cell]:
    known = {}
    if changed:
        settled = (cell for cell in session.earlier.values() if cell.outcome != "unsettled")
        known = {cell.key: replace(cell, previous=cell.verdict, changed=False) for cell in settled}
    done = {cell.key: cell for cell in (resumed.cells if resumed else ()) if cell.has_verdict}
    known |= done
    holding = set()

    def check(each: Planned) -> None:
        if session.work.still_holds(each, known[each.key], is_of_this_matrix=each.key in done):
            holding.add(each.key)

    candidates = [each for each in planned if each.key in known and each.why_unsupported is None]
    side_by_side([partial(check, each) for each in candidates], _CHECKS_AT_ONCE, farm.cancelled)
    return {each.key: replace(known[each.key], reused=True) for each in candidates if each.key in holding}


def _in_order(planned: list[Planned], by_age: Mapping[str, Cell]) -> list[Planned]:
    """The stalest first, and then the largest: small runs fill the gaps that large ones leave."""

    def rank(each: Planned) -> tuple[datetime, int]:
        request = each.target.request
        last_ended = by_age[each.key].sort_time if each.key in by_age else _NEVER
        cards = request.count if request else 0
        return last_ended, -cards

    return sorted(planned, key=rank)


def _verdict(cells: Sequence[Cell], strict: bool) -> MatrixVerdict:
    if not any(cell.has_verdict for cell in cells):
        return "unproven"
    if any(cell.fails(strict) for cell in cells):
        return "unexpected"
    return "unproven" if any(cell.outcome == "error" or cell.verdict == "unproven" for cell in cells) else "as-expected"
