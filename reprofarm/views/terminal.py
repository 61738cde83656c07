"""Prints to the terminal. Text from scenarios and logs is never read as markup, and its control codes are removed."""

import os
import sys
from collections.abc import Iterable, Sequence

from reprofarm.redaction import output_redactor, without_control_codes

_LABEL_WIDTH = 11
_COLOURS = {  # ANSI codes: 31 is red, 32 green and 35 magenta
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
    """Returns the text as it may be shown: without control codes and without secrets."""
    return output_redactor().text(without_control_codes(text))


def say(text: object = "") -> None:
    """Prints a line, without control codes and without secrets."""
    print(plain(text))


def headline(verdict: str, rest: str) -> None:
    """Prints the first line of an answer. It starts with the verdict, which is coloured on a terminal."""
    word = verdict
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        word = f"\x1b[1;{_COLOURS.get(verdict, _YELLOW)}m{verdict}\x1b[0m"
    print(f"{word}  {plain(rest)}")


def field(label: str, *values: object, indent: int = 2) -> None:
    """Prints the values one under another, with the label beside the first line. Empty values print nothing."""
    margin = " " * indent
    for value in filter(None, values):
        for line in plain(value).split("\n"):
            print(f"{margin}{label:{_LABEL_WIDTH}} {line}")
            label = ""


def first_lines(lines: Sequence[str], limit: int, hint: str = "") -> list[str]:
    """Returns the first `limit` lines, and after them one that counts the rest. `hint` says where those are."""
    if len(lines) <= limit:
        return list(lines)
    rest = f"and {len(lines) - limit} more"
    if hint:
        rest += f"; {hint}"
    return [*lines[:limit], rest]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. On a terminal its cells are folded to fit, and elsewhere each row is one line."""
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
    """Returns a time as "4.2 s" or "3 min 5 s"."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{int(seconds // 60)} min {int(seconds % 60)} s"
