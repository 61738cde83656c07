"""Finds where a bug begins or ends among numbered points. It is pure: an `Oracle` makes the runs.

The search follows one or two paths, each from a point with the bug towards clean points. Each round is planned from
the counts alone. So when a point that looked clean shows the bug after all, the next round corrects the search.

A *point* is an index on the whole axis, oldest first. A *position* is an index on one path, from its bad end.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, Protocol

from reprofarm.studies.search.counts import PointCounts, clean_runs_to_move_on, confidence, runs_to_confirm
from reprofarm.value import Value

DEFAULT_BUDGET = 300
# After this many skipped points in a range, the search only looks for the edges of the skipped part.
MAX_SKIPS = 16
_BAD_END_BUDGET_DIVISOR = 20  # the bad end gets a twentieth of the budget to show the bug

Direction = Literal["broke", "fixed"]
WhyUnproven = Literal["bug-not-seen", "bug-at-good-end", "nothing-clean", "out-of-runs"]


class Oracle(Protocol):
    """Runs the points of a search, and counts their verdicts."""

    @property
    def jobs(self) -> int:
        """How many runs fit at once."""

    @property
    def spent(self) -> int:
        """How many runs and failed builds there have been."""

    def count(self, point: int) -> PointCounts:
        """Returns the verdicts at a point so far."""

    def observe(self, points: Sequence[int]) -> None:
        """Makes one run for each entry of `points`."""


class SearchPath(Value, frozen=True):
    """The points from a bad end to a good end, or to the end of the axis."""

    start: int
    stop: int
    has_good_end: bool
    direction: Direction

    @property
    def points(self) -> range:
        """The point at each position."""
        step = 1 if self.direction == "fixed" else -1
        return range(self.start, self.stop + step, step)

    def point_at(self, position: int | None) -> int | None:
        """Returns the point at a position, or None for no position."""
        if position is None:
            return None
        return self.points[position]


class SearchResult(Value, frozen=True):
    """The outcome of one path.

    `bad` and `good` are the confirmed sides of the boundary. With `why_unproven`, they are as far as the search got.
    """

    path: SearchPath
    bad: int | None
    good: int | None
    why_unproven: WhyUnproven | None
    is_flaky: bool

    @property
    def confidence(self) -> float | None:
        """The confidence in the boundary, or None if there is none."""
        if self.why_unproven:
            return None
        return confidence(self.is_flaky)


class _Plan(Value, frozen=True):
    """What to do next on one path. With no `runs` it is final: a confirmed pair of sides, or why there is none."""

    runs: tuple[int, ...] = ()  # a position for each run
    bad: int | None = None
    good: int | None = None
    why_unproven: WhyUnproven | None = None


class _PathSettings(Value, frozen=True):
    has_good_end: bool  # if not, a clean point is looked for at doubling distances
    is_flaky: bool
    jobs: int  # how many runs fit at once
    bad_end_runs: int  # how many runs the bad end gets to show the bug


def paths_for(size: int, bad: int | None, good: int | None, directions: Sequence[Direction]) -> list[SearchPath]:
    """Returns the paths to search on an axis of `size` points, at most one in each direction.

    Without a bad end, either end of the axis may be the bad one.
    """
    paths = []
    for direction in directions:
        if direction == "fixed":
            start = 0
            stop = size - 1
        else:
            start = size - 1
            stop = 0
        if bad is not None:
            start = bad
        if good is not None:
            stop = good
        path = SearchPath(start, stop, has_good_end=good is not None or bad is None, direction=direction)
        if len(path.points) > 1:
            paths.append(path)
    return paths


def search(oracle: Oracle, paths: Sequence[SearchPath], budget: int = DEFAULT_BUDGET) -> list[SearchResult]:
    """Follows all paths until one has a clean point, then finishes those that have one. Returns the best first."""
    bad_end_runs = max(1, budget // _BAD_END_BUDGET_DIVISOR)
    while True:
        counts = {path: [oracle.count(point) for point in path.points] for path in paths}
        is_flaky = any(_shows_flakiness(path, counts[path]) for path in paths)

        plans = _plan_paths(counts, is_flaky, oracle.jobs, bad_end_runs)
        plans = {path: plan for path, plan in plans.items() if plan.good is not None}
        if not plans:  # no path has a clean point yet, so all share the jobs
            plans = _plan_paths(counts, is_flaky, max(1, oracle.jobs // len(paths)), bad_end_runs)

        runs_left = max(0, budget - oracle.spent)
        points = _points_to_run(plans)[:runs_left]
        if not points:
            results = [_result(path, plan, is_flaky) for path, plan in plans.items()]
            return sorted(results, key=lambda result: (result.why_unproven is not None, result.bad is None))
        oracle.observe(points)


def _shows_flakiness(path: SearchPath, counts: Sequence[PointCounts]) -> bool:
    """Says whether the bug was missed at a point where it was also seen, or before such a point."""
    if path.has_good_end and counts[-1].seen:
        return False  # the path only has its ends the wrong way round
    with_bug = _positions_with_bug(counts)
    if not with_bug:
        return False
    return any(count.is_flaky or count.looks_clean for count in counts[: with_bug[-1] + 1])


def _positions_with_bug(counts: Sequence[PointCounts]) -> list[int]:
    return [position for position, count in enumerate(counts) if count.seen]


def _plan_paths(
    counts: dict[SearchPath, list[PointCounts]], is_flaky: bool, jobs: int, bad_end_runs: int
) -> dict[SearchPath, _Plan]:
    plans = {}
    for path, path_counts in counts.items():
        plans[path] = _plan(path_counts, _PathSettings(path.has_good_end, is_flaky, jobs, bad_end_runs))
    return plans


def _points_to_run(plans: dict[SearchPath, _Plan]) -> list[int]:
    """Returns a point for each run of the next round. A run that two paths ask for serves both."""
    wanted: Counter[int] = Counter()
    for path, plan in plans.items():
        points = [path.points[position] for position in plan.runs]
        if points and plan.good is not None:
            return points  # paths that have both sides are finished one after another
        wanted |= Counter(points)
    return list(wanted.elements())


def _result(path: SearchPath, plan: _Plan, is_flaky: bool) -> SearchResult:
    why_unproven = plan.why_unproven
    if plan.runs:
        why_unproven = "out-of-runs"
    return SearchResult(path, path.point_at(plan.bad), path.point_at(plan.good), why_unproven, is_flaky)


# Planning one path. `counts[0]` is its bad end.


def _plan(counts: Sequence[PointCounts], settings: _PathSettings) -> _Plan:
    if settings.has_good_end:
        untried_ends = tuple(end for end in (0, len(counts) - 1) if counts[end].is_untried)
        if untried_ends:
            return _Plan(untried_ends)
        if counts[-1].seen:
            return _Plan(why_unproven="bug-at-good-end")

    with_bug = _positions_with_bug(counts)
    if not with_bug:
        return _look_for_bug(counts, settings)
    for good in range(with_bug[0], len(counts)):
        if counts[good].looks_clean:
            bad = max(position for position in with_bug if position < good)
            return _Plan(_narrow_down(counts, bad, good, settings), bad, good)
    return _look_for_clean_point(counts, with_bug[-1], settings)


def _look_for_bug(counts: Sequence[PointCounts], settings: _PathSettings) -> _Plan:
    """Runs the bad end again, since the bug may be flaky. A bad end that is skipped is replaced by its neighbour."""
    candidates = 1
    if settings.has_good_end:
        candidates = min(len(counts) - 1, MAX_SKIPS)
    for position in range(candidates):
        count = counts[position]
        if count.is_skipped:
            continue
        if count.runs >= settings.bad_end_runs:
            break
        if count.is_untried:
            return _Plan((position,))
        repeats = min(settings.jobs, settings.bad_end_runs - count.runs)
        return _Plan((position,) * repeats)
    return _Plan(why_unproven="bug-not-seen")


def _look_for_clean_point(counts: Sequence[PointCounts], bad: int, settings: _PathSettings) -> _Plan:
    """Runs points beyond `bad`: at doubling distances if there is no good end, and then those in between."""
    runs: tuple[int, ...] = ()
    if not settings.has_good_end:
        last = len(counts) - 1
        doubling = sorted({min(2**power, last) for power in range(last.bit_length() + 1)})
        untried = [position for position in doubling if position > bad and counts[position].is_untried]
        runs = tuple(untried[: settings.jobs])
    if not runs:
        runs = _untried_between(counts, bad, len(counts), settings.jobs)
    if not runs:
        return _Plan(bad=bad, why_unproven="nothing-clean")
    return _Plan(runs, bad)


def _narrow_down(counts: Sequence[PointCounts], bad: int, good: int, settings: _PathSettings) -> tuple[int, ...]:
    """Returns the runs that bring the two sides closer, or that confirm them once nothing is left between them."""
    between = _untried_between(counts, bad, good, settings.jobs)
    if not between:
        bad_runs, good_runs = runs_to_confirm(counts[bad], counts[good], settings.is_flaky)
        return _alternate(bad, good, bad_runs, good_runs)[: max(2, settings.jobs)]

    is_given_end = settings.has_good_end and good == len(counts) - 1
    if settings.is_flaky and not is_given_end:
        missing_clean_runs = clean_runs_to_move_on(counts) - counts[good].clean
        if missing_clean_runs > 0:
            return (good,) * min(missing_clean_runs, settings.jobs)
    return between


def _alternate(bad: int, good: int, bad_runs: int, good_runs: int) -> tuple[int, ...]:
    """Alternates the runs of the two sides, so that a change in the machine's load affects both."""
    runs = []
    for number in range(max(bad_runs, good_runs)):
        if number < good_runs:
            runs.append(good)
        if number < bad_runs:
            runs.append(bad)
    return tuple(runs)


def _untried_between(counts: Sequence[PointCounts], bad: int, good: int, jobs: int) -> tuple[int, ...]:
    """Returns up to `jobs` untried positions that split the range between the sides evenly.

    Skipped points tend to be adjacent, so a gap between two skipped points is tried last.
    """
    inside = range(bad + 1, good)
    gaps = []
    for is_untried, positions in groupby(inside, lambda position: counts[position].is_untried):
        if is_untried:
            gaps.append(list(positions))
    outer_gaps = [gap for gap in gaps if gap[0] == bad + 1 or gap[-1] == good - 1]
    skips = sum(counts[position].is_skipped for position in inside)
    if outer_gaps or skips >= MAX_SKIPS:
        return _spread(outer_gaps, jobs)
    return _spread(gaps, jobs)


def _spread(gaps: Sequence[Sequence[int]], jobs: int) -> tuple[int, ...]:
    """Picks up to `jobs` positions from the gaps, so that the longest untried part that remains is short."""
    picks = [0] * len(gaps)  # how many positions each gap gets

    def part_length(index: int) -> float:
        return (len(gaps[index]) - picks[index]) / (picks[index] + 1)

    untried = sum(len(gap) for gap in gaps)
    for _ in range(min(jobs, untried)):
        longest = max(range(len(gaps)), key=part_length)
        picks[longest] += 1

    positions = []
    for gap, gap_picks in zip(gaps, picks, strict=True):
        for number in range(1, gap_picks + 1):
            offset = (len(gap) + 1) * number // (gap_picks + 1)
            positions.append(gap[offset - 1])
    return tuple(positions)
