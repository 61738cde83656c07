"""Finds where a bug begins or ends among numbered points. Pure: the runs are someone else's."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Protocol

from reprofarm.studies.bisect.line import Advice, Manner, Obstacle, advise, contradicts_itself
from reprofarm.studies.search.counts import Count, confidence
from reprofarm.value import Value

DEFAULT_BUDGET = 300
_BUDGET_PER_PATIENCE = 20

Direction = Literal["broke", "fixed"]


class Oracle(Protocol):
    @property
    def width(self) -> int:
        """How many runs fit at once."""

    @property
    def spent(self) -> int:
        """How many runs and failed builds there have been."""

    def count(self, point: int) -> Count: ...

    def observe(self, points: Sequence[int]) -> None:
        """Adds to the count of each point."""


class Line(Value, frozen=True):
    """Points from a bad end to a good end, or to where the axis stops."""

    start: int
    stop: int
    has_good_end: bool
    direction: Direction

    @property
    def points(self) -> range:
        step = 1 if self.direction == "fixed" else -1
        return range(self.start, self.stop + step, step)


class SearchResult(Value, frozen=True):
    """Without an obstacle, `bad` and `good` are the confirmed sides. With one, they are as far as the search got."""

    line: Line
    bad: int | None
    good: int | None
    why_unsupported: Obstacle | None
    is_flaky: bool

    @property
    def confidence(self) -> float | None:
        return None if self.why_unsupported else confidence(self.is_flaky)


def lines_for(size: int, bad: int | None, good: int | None, directions: Sequence[Direction]) -> list[Line]:
    """Points are numbered oldest first. Without a bad end, either end of the axis may be it."""
    lines = []
    for direction in directions:
        first, last = (0, size - 1) if direction == "fixed" else (size - 1, 0)
        start, stop = first if bad is None else bad, last if good is None else good
        lines.append(Line(start, stop, good is not None or bad is None, direction))
    return [line for line in lines if len(line.points) > 1]


def search(oracle: Oracle, lines: Sequence[Line], budget: int = DEFAULT_BUDGET) -> list[SearchResult]:
    """Follows the lines side by side until one shows health, then finishes those that do. Best finding first."""
    patience = max(1, budget // _BUDGET_PER_PATIENCE)
    while True:
        counts = [[oracle.count(point) for point in line.points] for line in lines]
        is_flaky = _shows_flakiness(lines, counts)
        advices = _advise_all(lines, counts, is_flaky, oracle.width, patience)
        wanted = _wanted(advices)[: max(0, budget - oracle.spent)]
        if not wanted:
            findings = [_finding(line, advice, is_flaky) for line, advice in advices]
            return sorted(findings, key=lambda finding: (finding.why_unsupported is not None, finding.bad is None))
        oracle.observe(wanted)


def _shows_flakiness(lines: Sequence[Line], counts: Sequence[Sequence[Count]]) -> bool:
    # A line whose good end has the bug was only laid the wrong way round.
    sound = [each for line, each in zip(lines, counts, strict=True) if not (line.has_good_end and each[-1].seen)]
    return any(map(contradicts_itself, sound))


def _advise_all(
    lines: Sequence[Line], counts: Sequence[Sequence[Count]], is_flaky: bool, width: int, patience: int
) -> list[tuple[Line, Advice]]:
    def advices(room: int) -> list[tuple[Line, Advice]]:
        manners = [Manner(line.has_good_end, is_flaky, room, patience) for line in lines]
        return list(zip(lines, map(advise, counts, manners), strict=True))

    promising = [(line, advice) for line, advice in advices(width) if advice.good is not None]
    return promising or advices(max(1, width // len(lines)))


def _wanted(advices: Sequence[tuple[Line, Advice]]) -> list[int]:
    """A run that two lines ask for serves both."""
    wanted: Counter[int] = Counter()
    for line, advice in advices:
        points = [line.points[place] for place in advice.runs]
        if points and advice.good is not None:
            return points
        wanted |= Counter(points)
    return list(wanted.elements())


def _finding(line: Line, advice: Advice, is_flaky: bool) -> SearchResult:
    bad, good = (None if place is None else line.points[place] for place in (advice.bad, advice.good))
    return SearchResult(line, bad, good, "out-of-runs" if advice.runs else advice.why_unsupported, is_flaky)
