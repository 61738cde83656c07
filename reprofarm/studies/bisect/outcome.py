"""What a bisection says."""

from collections.abc import Sequence
from typing import Literal

from packaging.version import Version

from reprofarm.studies.bisect.axis import Axis
from reprofarm.studies.bisect.search import Direction, SearchResult
from reprofarm.studies.search.report import SearchReport, Step
from reprofarm.studies.search.session import SearchSession
from reprofarm.value import Value

Verdict = Literal["found", "range", "unproven"]


class Boundary(Value, frozen=True, kw_only=True):
    verdict: Verdict
    reason: str
    direction: Direction | None = None
    boundary: tuple[str, str] | None = None  # older first
    confidence: float | None = None
    moved: dict[str, tuple[str | None, str | None]] = {}  # package -> its version on each side
    left_out: dict[str, str] = {}  # releases between the sides that were not candidates, and why


class Bisection(SearchReport, frozen=True, kw_only=True):
    subject: str
    verdict: Verdict
    direction: Direction | None = None
    boundary: tuple[str, str] | None = None
    confidence: float | None = None
    moved: dict[str, tuple[str | None, str | None]] = {}
    left_out: dict[str, str] = {}
    also: Boundary | None = None  # the bug's other boundary, if the search met both
    flaky: bool = False
    skipped: tuple[str, ...] = ()  # `steps` says why
    steps: tuple[Step, ...] = ()


def boundary_of(finding: SearchResult, axis: Axis, laboratory: SearchSession) -> Boundary:
    if finding.why_unsupported or finding.bad is None or finding.good is None:
        return Boundary(verdict="unproven", reason=_why_unproven(finding, axis, laboratory))
    older, newer = sorted((finding.bad, finding.good))
    sides = axis.labels[older], axis.labels[newer]
    return Boundary(
        verdict="found" if newer - older == 1 else "range",
        reason=_what_was_found(finding.line.direction, axis, older, newer),
        direction=finding.line.direction,
        boundary=sides,
        confidence=finding.confidence,
        moved=_moved(*(laboratory.packages(axis.variant(side)) for side in (older, newer))),
        left_out={
            label: why for label, why in axis.left_out.items() if Version(sides[0]) < Version(label) < Version(sides[1])
        },
    )


def _what_was_found(direction: Direction, axis: Axis, older: int, newer: int) -> str:
    event = "The bug came" if direction == "broke" else "The bug went"
    first, last = (axis.describe(side) if axis.describe else axis.labels[side] for side in (older, newer))
    if newer - older == 1:
        return f"{event} with {last}; the one before is {first}."
    return f"{event} after {first}, and by {last}. The {newer - older - 1} between gave no answer."


def _moved(older: dict[str, str], newer: dict[str, str]) -> dict[str, tuple[str | None, str | None]]:
    sides = {name: (older.get(name), newer.get(name)) for name in sorted({*older, *newer})}
    return {name: (was, now) for name, (was, now) in sides.items() if was != now}


def _why_unproven(finding: SearchResult, axis: Axis, laboratory: SearchSession) -> str:
    start, stop = (laboratory.step(axis.variant(end)) for end in (finding.line.start, finding.line.stop))
    if finding.why_unsupported == "out-of-runs":
        sides = [axis.labels[side] for side in (finding.bad, finding.good) if side is not None]
        hint = f" It looks to lie between {sides[0]} and {sides[1]}, but that is not confirmed." if sides[1:] else ""
        return f"The budget of runs is spent.{hint} The same command goes on from here."
    if finding.why_unsupported == "bug-at-good-end":
        if start.seen:
            return f"The bug shows at both ends, {start.point} and {stop.point}. Give a --good that is free of it."
        return f"The bug shows at the good end, {stop.point}, and did not at {start.point}. Swap --good and --bad?"
    if finding.why_unsupported == "bug-not-seen":
        if start.verdict == "clean":
            mend = "Give a --bad that has it, or a larger --budget if it is rare."
            return f"The bug did not show at {start.point} in {start.runs} runs. {mend}"
        return f"The bug did not show at {start.point}, which is {start.verdict}: {start.reason}"
    furthest = axis.labels[finding.bad] if finding.bad is not None else start.point
    rest = "" if furthest == stop.point else f", and those tried from there to {stop.point} were skipped"
    return f"No clean point was found from {start.point}: the bug shows as far as {furthest}{rest}."


def joined_reasons(boundaries: Sequence[Boundary]) -> str:
    return " ".join(dict.fromkeys(boundary.reason for boundary in boundaries))
