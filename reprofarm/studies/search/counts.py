"""What the runs at one point of a search prove.

One reproduction proves that a point has the bug. It takes several clean runs to trust that a point does not.
"""

import math
from collections.abc import Iterable

from reprofarm.value import Value
from reprofarm.verdict import sequential

# While every run agrees, a boundary takes this many runs on each side.
STEADY_RUNS = 3
# In a search several points can look clean by chance, where in `verify` only one can. Each extra reproduction halves
# that chance.
_EXTRA_REPRODUCTIONS = 2
FLAKY_REPRODUCTIONS = sequential.REPRODUCTIONS_NEEDED + _EXTRA_REPRODUCTIONS
# The accepted chance of continuing in the wrong half. That costs only runs, since the boundary is confirmed at the end.
_WRONG_HALF_CHANCE = 0.1


class PointCounts(Value, frozen=True):
    """How many runs at one point gave each verdict."""

    seen: int = 0
    clean: int = 0
    different: int = 0
    blocked: bool = False

    @property
    def runs(self) -> int:
        """How many runs were judged."""
        return self.seen + self.clean + self.different

    @property
    def is_untried(self) -> bool:
        """Whether the point has been neither run nor found to be blocked."""
        return not self.runs and not self.blocked

    @property
    def is_skipped(self) -> bool:
        """Whether the point says nothing about the bug, because it cannot run or fails in another way."""
        return not self.seen and (self.blocked or self.different > 0)

    @property
    def looks_clean(self) -> bool:
        """Whether the point has been run, and every run so far was clean."""
        return self.clean > 0 and not self.seen and not self.is_skipped

    @property
    def is_flaky(self) -> bool:
        """Whether some runs showed the bug and others did not."""
        return 0 < self.seen < self.runs


def clean_runs_to_move_on(counts: Iterable[PointCounts]) -> int:
    """Returns how many clean runs a point needs before the search for a flaky bug treats it as good."""
    with_bug = [point for point in counts if point.seen]
    rate = sum(point.seen for point in with_bug) / (sum(point.runs for point in with_bug) + 1)
    return math.ceil(math.log(_WRONG_HALF_CHANCE) / math.log(1 - rate))


def runs_to_confirm(bad: PointCounts, good: PointCounts, is_flaky: bool) -> tuple[int, int]:
    """Returns the fewest further runs, of the bad side and of the good side, that could confirm a boundary."""
    if not is_flaky:
        return max(0, STEADY_RUNS - bad.seen), max(0, STEADY_RUNS - good.clean)
    missing_reproductions = max(0, FLAKY_REPRODUCTIONS - bad.seen)
    # As in `verify`, the good side must stay clean for as many runs as the bad side took for those reproductions.
    if missing_reproductions:
        clean_runs_needed = bad.runs + missing_reproductions
    else:
        clean_runs_needed = math.ceil(FLAKY_REPRODUCTIONS * bad.runs / bad.seen)
    return missing_reproductions, max(0, clean_runs_needed - good.clean)


def confidence(is_flaky: bool) -> float:
    """Returns one minus the chance that a confirmed boundary is wrong, at the bug's most misleading rate."""
    if is_flaky:
        return round(sequential.confidence(FLAKY_REPRODUCTIONS - _EXTRA_REPRODUCTIONS), 4)
    # The run that made a point a side of the boundary proves nothing more. That leaves the repeats, and the bad end.
    hits = STEADY_RUNS
    misses = STEADY_RUNS - 1
    rate = hits / (hits + misses)
    return round(1 - rate**hits * (1 - rate) ** misses, 4)
