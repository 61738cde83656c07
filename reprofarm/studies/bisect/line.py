"""The next step along one line of points, which leads from the bug towards health. Pure.

Nothing is remembered but the counts, so a late sighting simply undoes the turns that rested on its absence.
"""

from collections.abc import Sequence
from itertools import groupby, zip_longest
from typing import Literal

from msgspec.structs import replace

from reprofarm.studies.search.counts import Count, clean_runs_to_move_on, runs_to_confirm
from reprofarm.value import Value

# After this many skips in a stretch, only its edges are still looked for.
MAX_SKIPS = 16

Obstacle = Literal["bug-not-seen", "bug-at-good-end", "nothing-clean", "out-of-runs"]


class Advice(Value, frozen=True):
    """With no `runs` it is final: a confirmed pair of sides, or an obstacle."""

    runs: tuple[int, ...] = ()  # a point appears once for each run
    bad: int | None = None
    good: int | None = None
    why_unsupported: Obstacle | None = None


class Manner(Value, frozen=True):
    has_good_end: bool  # else health is looked for outward, in growing strides
    is_flaky: bool
    width: int  # how many runs fit at once
    patience: int  # how many runs the bad end gets to show the bug


def advise(counts: Sequence[Count], manner: Manner) -> Advice:
    """`counts[0]` is the bad end."""
    if manner.has_good_end and (ends := tuple(end for end in (0, len(counts) - 1) if counts[end].is_untried)):
        return Advice(ends)
    if manner.has_good_end and counts[-1].seen:
        return Advice(why_unsupported="bug-at-good-end")
    sighted = [point for point, count in enumerate(counts) if count.seen]
    if not sighted:
        return _seek_bug(counts, manner)
    good = next((point for point in range(sighted[0], len(counts)) if counts[point].looks_clean), None)
    if good is None:
        return _seek_health(counts, sighted[-1], manner)
    bad = max(point for point in sighted if point < good)
    return Advice(_close_in(counts, bad, good, manner), bad, good)


def contradicts_itself(counts: Sequence[Count]) -> bool:
    """Whether the bug was missed where it was also seen, or on the way to such a point."""
    last = max((point for point, count in enumerate(counts) if count.seen), default=-1)
    return any(count.is_flaky or count.looks_clean for count in counts[: last + 1])


def _seek_bug(counts: Sequence[Count], manner: Manner) -> Advice:
    """A bad end that is skipped gives way to its neighbour. One that is clean may be flaky."""
    reach = min(len(counts) - 1, MAX_SKIPS) if manner.has_good_end else 1
    end = next((point for point in range(reach) if not counts[point].is_skipped), None)
    if end is None or counts[end].runs >= manner.patience:
        return Advice(why_unsupported="bug-not-seen")
    return Advice((end,) * (1 if counts[end].is_untried else min(manner.width, manner.patience - counts[end].runs)))


def _seek_health(counts: Sequence[Count], bad: int, manner: Manner) -> Advice:
    last = len(counts) - 1
    strides = sorted({min(2**power, last) for power in range(last.bit_length() + 1)})
    outward = [] if manner.has_good_end else [point for point in strides if point > bad and counts[point].is_untried]
    advice = Advice(tuple(outward[: manner.width]) or _between(counts, bad, len(counts), manner.width), bad)
    return advice if advice.runs else replace(advice, why_unsupported="nothing-clean")


def _close_in(counts: Sequence[Count], bad: int, good: int, manner: Manner) -> tuple[int, ...]:
    inside = _between(counts, bad, good, manner.width)
    if not inside:
        return _in_pairs(bad, good, *runs_to_confirm(counts[bad], counts[good], manner.is_flaky), manner.width)
    is_given = manner.has_good_end and good == len(counts) - 1
    owed = clean_runs_to_move_on(counts) - counts[good].clean if manner.is_flaky and not is_given else 0
    return (good,) * min(owed, manner.width) if owed > 0 else inside


def _in_pairs(bad: int, good: int, bad_runs: int, good_runs: int, width: int) -> tuple[int, ...]:
    """Interleaved, so that a change in the machine's load meets both sides."""
    pairs = zip_longest([good] * good_runs, [bad] * bad_runs)
    return tuple(point for pair in pairs for point in pair if point is not None)[: max(2, width)]


def _between(counts: Sequence[Count], bad: int, good: int, width: int) -> tuple[int, ...]:
    """Untried points that split the stretch evenly. Skips come in rows, so the gaps between two are tried last."""
    stretch = range(bad + 1, good)
    gaps = [list(points) for is_gap, points in groupby(stretch, lambda point: counts[point].is_untried) if is_gap]
    edges = [gap for gap in gaps if gap[0] == bad + 1 or gap[-1] == good - 1]
    has_given_up = sum(counts[point].is_skipped for point in stretch) >= MAX_SKIPS
    return _spread(edges if edges or has_given_up else gaps, width)


def _spread(gaps: Sequence[Sequence[int]], width: int) -> tuple[int, ...]:
    shares = [0] * len(gaps)
    for _ in range(min(width, sum(map(len, gaps)))):
        shares[max(range(len(gaps)), key=lambda index: (len(gaps[index]) - shares[index]) / (shares[index] + 1))] += 1
    return tuple(
        gap[(len(gap) + 1) * part // (share + 1) - 1]
        for gap, share in zip(gaps, shares, strict=True)
        for part in range(1, share + 1)
    )
