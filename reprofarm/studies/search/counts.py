"""What the runs at one point prove. A sighting settles a point at once, but "clean" has to be earned. Pure."""

import math
from collections.abc import Iterable

from reprofarm.value import Value
from reprofarm.verdict import sequential

# While every run agrees, a boundary takes this many runs on each side.
STEADY_RUNS = 3
# A search gives several points the chance to pass for clean, where `verify` gives one. Each extra sighting halves it.
_EXTRA_SIGHTINGS = 2
FLAKY_SIGHTINGS = sequential.REPRODUCTIONS_NEEDED + _EXTRA_SIGHTINGS
# A wrong turn on the way costs only runs, as the boundary is confirmed.
_WRONG_TURN_CHANCE = 0.1


class Count(Value, frozen=True):
    seen: int = 0
    clean: int = 0
    different: int = 0
    blocked: bool = False

    @property
    def runs(self) -> int:
        return self.seen + self.clean + self.different

    @property
    def is_untried(self) -> bool:
        return not (self.runs or self.blocked)

    @property
    def is_skipped(self) -> bool:
        return not self.seen and (self.blocked or self.different > 0)

    @property
    def looks_clean(self) -> bool:
        return self.clean > 0 and not self.seen and not self.is_skipped

    @property
    def is_flaky(self) -> bool:
        return 0 < self.seen < self.runs


def clean_runs_to_move_on(counts: Iterable[Count]) -> int:
    """How often a point must be clean before the search for a flaky bug turns on it."""
    sighted = [count for count in counts if count.seen]
    rate = sum(count.seen for count in sighted) / (sum(count.runs for count in sighted) + 1)
    return math.ceil(math.log(_WRONG_TURN_CHANCE) / math.log(1 - rate))


def runs_to_confirm(bad: Count, good: Count, is_flaky: bool) -> tuple[int, int]:
    """The fewest further runs, of the bad side and of the good, that could confirm a boundary."""
    if not is_flaky:
        return max(0, STEADY_RUNS - bad.seen), max(0, STEADY_RUNS - good.clean)
    lacking = max(0, FLAKY_SIGHTINGS - bad.seen)
    # As in `verify`, the good side must stay clean for as many runs as the bad side took to show those sightings.
    matching = bad.runs + lacking if lacking else math.ceil(FLAKY_SIGHTINGS * bad.runs / bad.seen)
    return lacking, max(0, matching - good.clean)


def confidence(is_flaky: bool) -> float:
    """One minus the chance, at the bug's most misleading rate, that a confirmed boundary is wrong."""
    if is_flaky:
        return round(sequential.confidence(FLAKY_SIGHTINGS - _EXTRA_SIGHTINGS), 4)
    # The run that made a point a side of the boundary proves nothing more. That leaves the repeats, and the bad end.
    hits, misses = STEADY_RUNS, STEADY_RUNS - 1
    rate = hits / (hits + misses)
    return round(1 - rate**hits * (1 - rate) ** misses, 4)
