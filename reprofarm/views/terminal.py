"""Writing to a terminal. Text from scenarios and logs stays text: it is never markup, and never a control code."""

import os
import re
import sys
from collections.abc import Iterable, Sequence

from reprofarm.redaction import output_redactor

_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LABEL_WIDTH = 11
_COLOURS = {
    "reproduced": 35,
    "fixed": 32,
    "clean": 32,
    "found": 32,
    "as-expected": 32,
    "unexpected": 31,
    "not-fixed": 31,
    "error": 31,
}
_YELLOW = 33


def plain(text: object) -> str:
    """The text as it may be shown: without control codes and without secrets."""
    return output_redactor().text(without_control_codes(text))


def without_control_codes(text: object) -> str:
    return _CONTROL.sub("", str(text))


def say(text: object = "") -> None:
    print(plain(text))


def headline(verdict: str, rest: str) -> None:
    """The verdict is a word first, and a colour only besides."""
    in_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    word = f"\x1b[1;{_COLOURS.get(verdict, _YELLOW)}m{verdict}\x1b[0m" if in_colour else verdict
    print(f"{word}  {plain(rest)}")


def field(label: str, *values: object, indent: int = 2) -> None:
    """A labelled row for each line of the values. Empty values print nothing."""
    lines = [line for value in values if value for line in plain(value).split("\n")]
    for index, line in enumerate(lines):
        print(f"{'':{indent}}{'' if index else label:{_LABEL_WIDTH}} {line}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"
