"""Narrows a set of differences to those that bring the bug. It is pure: a `MixOracle` makes the runs.

Applying the differences one after another leads from a clean run to the bug, so a bisection finds one that is needed.
That one is kept, and those before it are searched again, until the kept ones are enough.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

from reprofarm.studies.search.boundary import SearchPath, SearchResult, WhyUnproven, search
from reprofarm.studies.search.counts import PointCounts

Mix = frozenset[str]  # the packages that are as in the failing environment; the others are as in the working one


class MixOracle(Protocol):
    """Runs mixes of the working and the failing environment, and counts their verdicts."""

    @property
    def jobs(self) -> int:
        """How many runs fit at once."""

    @property
    def spent(self) -> int:
        """How many runs and failed builds there have been."""

    def count(self, mix: Mix) -> PointCounts:
        """Returns the verdicts of a mix so far."""

    def observe(self, mixes: Sequence[Mix]) -> None:
        """Makes one run for each entry of `mixes`."""

    def installed(self, mix: Mix) -> Mix:
        """Returns the mix with the packages that had to be added for it to install."""


class Reduction(NamedTuple):
    """The packages that together bring the bug, or why none were found."""

    culprits: Mix = frozenset()
    why_unproven: WhyUnproven | None = None
    is_flaky: bool = False


def reduce(oracle: MixOracle, suspects: Sequence[str], budget: int) -> Reduction:
    """Finds a set of suspects that brings the bug, and from which none can be removed.

    Where several sets would do, it finds the one whose suspects come first.
    """
    kept = Mix()
    is_flaky = False
    while suspects:
        mixes = [kept.union(suspects[:size]) for size in range(len(suspects) + 1)]
        result = _search_mixes(oracle, mixes, budget)
        is_flaky |= result.is_flaky
        if result.why_unproven == "out-of-runs" or (result.why_unproven and not kept):
            return Reduction(why_unproven=result.why_unproven, is_flaky=is_flaky)
        # Skipped mixes leave several suspects between the sides.
        # Without a good side, the kept suspects are enough or cannot run, and the loop ends.
        good_size = result.good or 0
        bad_size = result.bad or 0
        kept = kept.union(suspects[good_size:bad_size])
        suspects = suspects[:good_size]
    return _prune(oracle, _installed_differences(oracle, kept), budget, is_flaky)


def _installed_differences(oracle: MixOracle, mix: Mix) -> Mix:
    """Returns what the mix installs of the failing environment, beyond what the working list itself needs of it."""
    return oracle.installed(mix) - oracle.installed(Mix())


def _prune(oracle: MixOracle, culprits: Mix, budget: int, is_flaky: bool) -> Reduction:
    """Drops the packages that were kept only because a mix was skipped, or because they require a true culprit."""
    inseparable: list[str] = []
    for group in _groups_to_drop(culprits, inseparable):
        result = _search_mixes(oracle, [culprits - group, culprits], budget)
        is_flaky |= result.is_flaky
        if result.why_unproven == "out-of-runs":
            return Reduction(why_unproven=result.why_unproven, is_flaky=is_flaky)
        smaller = _installed_differences(oracle, culprits - group)
        if result.why_unproven == "bug-at-good-end" and smaller < culprits:
            return _prune(oracle, smaller, budget, is_flaky)
        if result.why_unproven and len(group) == 1:
            inseparable += group
    return Reduction(culprits, is_flaky=is_flaky)


def _groups_to_drop(culprits: Mix, inseparable: Sequence[str]) -> Iterator[Mix]:
    """Yields each culprit alone. Then yields those that could not be dropped alone: all together, and in pairs.

    The caller adds to `inseparable` while it tries the single ones, so this must stay a generator.
    """
    if len(culprits) > 1:
        for name in sorted(culprits):
            yield Mix([name])
    groups = [Mix(inseparable)]
    groups += [Mix(pair) for pair in combinations(inseparable, 2)]
    for group in dict.fromkeys(groups):
        if 1 < len(group) < len(culprits):
            yield group


def _search_mixes(oracle: MixOracle, mixes: Sequence[Mix], budget: int) -> SearchResult:
    """Finds where the bug begins among mixes whose first should be clean and whose last should have the bug."""
    path = SearchPath(start=len(mixes) - 1, stop=0, has_good_end=True, direction="broke")
    return search(_NumberedMixes(oracle, mixes), [path], budget)[0]


class _NumberedMixes:
    """Presents a list of mixes as the numbered points that `search` needs."""

    def __init__(self, oracle: MixOracle, mixes: Sequence[Mix]) -> None:
        self._oracle = oracle
        self._mixes = mixes
        self.jobs = oracle.jobs

    @property
    def spent(self) -> int:
        return self._oracle.spent

    def count(self, point: int) -> PointCounts:
        return self._oracle.count(self._mixes[point])

    def observe(self, points: Sequence[int]) -> None:
        self._oracle.observe([self._mixes[point] for point in points])
