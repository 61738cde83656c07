"""Lays out a bisection's picture: the tried points along their axis, under the path that the search took."""

from itertools import groupby
from typing import NamedTuple

from reprofarm.store.answers import StoredBisection, StoredStep

# In pixels.
_POINT_WIDTH = 76
_GAP_WIDTH = 44
_MARGIN = 16
_TOP = 44
_PATH_HEIGHT = 150
_LONGEST_DROP = 20  # from one step of the path to the next
_ABOVE_AXIS = 22
_UNDER_AXIS = 62


class TriedPoint(NamedTuple):
    """A point that the search ran."""

    step: StoredStep
    number: int  # in the order of trying, from 1
    x: int
    y: int  # of its place on the path
    is_side: bool  # of the boundary


class UntriedPoints(NamedTuple):
    """Neighbouring points that the search did not run, drawn as one gap."""

    untried: int
    x: int


class Picture(NamedTuple):
    """All that templates/bisection.html needs in order to draw a bisection."""

    points: list[TriedPoint]  # oldest first
    gaps: list[UntriedPoints]
    width: int
    axis: int  # its y
    height: int

    @property
    def path(self) -> list[TriedPoint]:
        """The points in the order of trying."""
        return sorted(self.points, key=lambda point: point.number)

    @property
    def sides(self) -> list[TriedPoint]:
        """The points on the two sides of the boundary."""
        return [point for point in self.points if point.is_side]


def picture_of(bisection: StoredBisection) -> Picture:
    """Returns the layout of a bisection's picture."""
    steps = {step.point: (number, step) for number, step in enumerate(bisection.steps, 1)}
    drop = min(_LONGEST_DROP, _PATH_HEIGHT / max(1, len(steps)))
    boundary = bisection.boundary or ()
    labels = dict.fromkeys([*bisection.points, *steps])
    points = []
    gaps = []
    x = _MARGIN
    for were_tried, group in groupby(labels, key=lambda label: label in steps):
        if not were_tried:
            gaps.append(UntriedPoints(len(list(group)), x + _GAP_WIDTH // 2))
            x += _GAP_WIDTH
            continue
        for label in group:
            number, step = steps[label]
            y = _TOP + round((number - 1) * drop)
            points.append(TriedPoint(step, number, x + _POINT_WIDTH // 2, y, is_side=label in boundary))
            x += _POINT_WIDTH
    axis = _TOP + round(len(steps) * drop) + _ABOVE_AXIS
    return Picture(points, gaps, x + _MARGIN, axis, axis + _UNDER_AXIS)
