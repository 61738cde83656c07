"""Narrows a set of differences to those that bring the bug. Pure: the runs are someone else's.

Applying the differences one after another leads from health to the bug, so a bisection finds one that is needed.
That one is kept, and those before it are searched again, until the kept ones suffice.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

from reprofarm.studies.bisect.line import Obstacle
from reprofarm.studies.bisect.search import Line, SearchResult, search
from reprofarm.studies.search.counts import Count

Mix = frozenset[str]  # the packages that are as in the failing environment; the others are as in the working one


class Mixer(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def spent(self) -> int: ...

    def count(self, mix: Mix) -> Count: ...

    def observe(self, mixes: Sequence[Mix]) -> None: ...

    def installed(self, mix: Mix) -> Mix:
        """With the packages that had to follow for it to install."""


class Reduction(NamedTuple):
    culprits: Mix = frozenset()
    why_unsupported: Obstacle | None = None
    is_flaky: bool = False


def reduce(mixer: Mixer, suspects: Sequence[str], budget: int) -> Reduction:
    """Where several sets would do, the one whose suspects come first is found. None of its members can be spared."""
    kept, is_flaky = Mix(), False
    while suspects:
        finding = _search(mixer, [kept.union(suspects[:size]) for size in range(len(suspects) + 1)], budget)
        is_flaky |= finding.is_flaky
        if finding.why_unsupported == "out-of-runs" or (finding.why_unsupported and not kept):
            return Reduction(why_unsupported=finding.why_unsupported, is_flaky=is_flaky)
        # Skips leave several suspects between the sides. Without a good side, the kept ones suffice or cannot run.
        kept, suspects = kept.union(suspects[finding.good or 0 : finding.bad or 0]), suspects[: finding.good or 0]
    return _pruned(mixer, mixer.installed(kept) - mixer.installed(Mix()), budget, is_flaky)


def _pruned(mixer: Mixer, culprits: Mix, budget: int, is_flaky: bool) -> Reduction:
    """Drops those that came with a skip, or only dragged a culprit along."""
    entangled: list[str] = []
    for spared in _groups_to_spare(culprits, entangled):
        finding = _search(mixer, [culprits - spared, culprits], budget)
        is_flaky |= finding.is_flaky
        if finding.why_unsupported == "out-of-runs":
            return Reduction(why_unsupported=finding.why_unsupported, is_flaky=is_flaky)
        smaller = mixer.installed(culprits - spared) - mixer.installed(Mix())
        if finding.why_unsupported == "bug-at-good-end" and smaller < culprits:
            return _pruned(mixer, smaller, budget, is_flaky)
        if finding.why_unsupported and len(spared) == 1:
            entangled += spared
    return Reduction(culprits, is_flaky=is_flaky)


def _groups_to_spare(culprits: Mix, entangled: Sequence[str]) -> Iterator[Mix]:
    """Each alone. Then, of those found by then to be unable to go alone, all together and each two."""
    yield from (Mix([name]) for name in sorted(culprits) if len(culprits) > 1)
    groups = dict.fromkeys(map(Mix, (entangled, *combinations(entangled, 2))))
    yield from (group for group in groups if 1 < len(group) < len(culprits))


def _search(mixer: Mixer, mixes: Sequence[Mix], budget: int) -> SearchResult:
    return search(_NumberedMixes(mixer, mixes), [Line(len(mixes) - 1, 0, True, "broke")], budget)[0]


class _NumberedMixes:
    def __init__(self, mixer: Mixer, mixes: Sequence[Mix]) -> None:
        self._mixer, self._mixes, self.width = mixer, mixes, mixer.width

    @property
    def spent(self) -> int:
        return self._mixer.spent

    def count(self, point: int) -> Count:
        return self._mixer.count(self._mixes[point])

    def observe(self, points: Sequence[int]) -> None:
        self._mixer.observe([self._mixes[point] for point in points])
