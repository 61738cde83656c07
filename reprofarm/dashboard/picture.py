"""The layout of a bisection's picture: the tried points along their axis, under the path that the search took."""

from typing import NamedTuple

from reprofarm.store.bisections import StoredBisection, StoredStep

_POINT_WIDTH, _GAP_WIDTH, _MARGIN = 76, 44, 16
_TOP, _PATH_HEIGHT, _LONGEST_DROP, _UNDER_AXIS = 44, 150, 20, 62


class Point(NamedTuple):
    step: StoredStep
    number: int  # in the order of trying, from 1
    x: int
    y: int  # of its place on the path
    is_side: bool


class Gap(NamedTuple):
    untried: int
    x: int


class Picture(NamedTuple):
    points: list[Point]  # oldest first
    gaps: list[Gap]
    width: int
    axis: int  # its y
    height: int

    @property
    def path(self) -> list[Point]:
        return sorted(self.points, key=lambda point: point.number)

    @property
    def sides(self) -> list[Point]:
        return [point for point in self.points if point.is_side]


def picture_of(bisection: StoredBisection) -> Picture:
    steps = {step.point: (number, step) for number, step in enumerate(bisection.steps, 1)}
    drop = min(_LONGEST_DROP, _PATH_HEIGHT / max(1, len(steps)))
    points, gaps, x, untried = [], [], _MARGIN, 0
    for label in (*dict.fromkeys([*bisection.points, *steps]), None):
        if label is not None and label not in steps:
            untried += 1
            continue
        if untried:
            gaps.append(Gap(untried, x + _GAP_WIDTH // 2))
            x, untried = x + _GAP_WIDTH, 0
        if label is not None:
            number, step = steps[label]
            is_side = label in (bisection.boundary or ())
            points.append(Point(step, number, x + _POINT_WIDTH // 2, _TOP + round((number - 1) * drop), is_side))
            x += _POINT_WIDTH
    axis = _TOP + round(len(steps) * drop) + 22
    return Picture(points, gaps, x + _MARGIN, axis, axis + _UNDER_AXIS)
