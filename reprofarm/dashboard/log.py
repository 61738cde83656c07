"""The part of a log that a page shows: all of a short one, else its ends and the lines around the failure."""

from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup, escape

from reprofarm.dashboard.privacy import Scrubber
from reprofarm.logs.lines import plain

HEAD_LINES, AROUND_LINES, TAIL_LINES = 100, 250, 200
LONGEST_LINE, LONGEST_FAILURE = 1000, 20_000
_MOST_BYTES = 64 * 2**20
# A secret is known only when it is whole, so more is scrubbed than is shown.
_LINES_BEFORE, _CHARACTERS_AFTER = 100, 2000


class Stretch(NamedTuple):
    left_out: int  # how many lines before it are not shown
    lines: list[tuple[int, Markup]]  # each with its number


class Excerpt(NamedTuple):
    stretches: list[Stretch]
    length: int  # of the whole log, in lines
    failure: int | None


def excerpt_of(path: Path, failure: int | None, scrubber: Scrubber) -> Excerpt | None:
    """None if there is no log."""
    try:
        with path.open("rb") as file:
            text = plain(file.read(_MOST_BYTES).decode(errors="replace"))
    except OSError:
        return None
    lines = text.removesuffix("\n").split("\n") if text else []
    failure = failure if failure and 0 < failure <= len(lines) else None
    stretches, shown = [], 0
    for window in _windows(len(lines), failure):
        stretches.append(Stretch(window.start - shown, _shown(lines, window, failure, scrubber)))
        shown = window.stop
    return Excerpt(stretches, len(lines), failure)


def _windows(length: int, failure: int | None) -> list[range]:
    centre = failure or length - TAIL_LINES
    wanted = [(0, HEAD_LINES), (centre - AROUND_LINES, centre + AROUND_LINES), (length - TAIL_LINES, length)]
    if length <= HEAD_LINES + 2 * AROUND_LINES + TAIL_LINES:
        return [range(length)]
    windows: list[range] = []
    for start, stop in sorted((max(0, start), min(length, stop)) for start, stop in wanted):
        if windows and start <= windows[-1].stop:
            windows[-1] = range(windows[-1].start, max(stop, windows[-1].stop))
        else:
            windows.append(range(start, stop))
    return windows


def _shown(lines: list[str], window: range, failure: int | None, scrubber: Scrubber) -> list[tuple[int, Markup]]:
    numbers = range(max(0, window.start - _LINES_BEFORE) + 1, window.stop + 1)
    limits = {number: LONGEST_FAILURE if number == failure else LONGEST_LINE for number in numbers}
    seen = [_as_seen(lines[number - 1], number == failure)[: limits[number] + _CHARACTERS_AFTER] for number in numbers]
    scrubbed = zip(numbers, scrubber.text("\n".join(seen)).split("\n"), strict=False)
    return [(number, escape(_cut(line, limits[number]))) for number, line in scrubbed if number > window.start]


def _as_seen(line: str, is_failure: bool) -> str:
    """A progress bar redraws its line, and only its last state matters."""
    return line.replace("\r", " ") if is_failure else line.rstrip("\r").rpartition("\r")[2]


def _cut(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[:limit]} […]"
