"""The templates, with a filter for each kind of place that a user's text goes into."""

import json
import re
import shlex
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from reprofarm.views.terminal import without_control_codes

_LONGEST_LINE = 400
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|(?<=^\d)[.)](?= )")


def render(template: str, **facts: Any) -> str:
    return _environment().get_template(template).render(**facts)


def as_text(text: object) -> str:
    """One line that Markdown shows as it is, and that mentions nobody."""
    return re.sub(r"@(?=\w)", "@\u200b", _MARKUP.sub(r"\\\g<0>", _one_line(text)))


def as_code(text: object) -> str:
    line = _one_line(text)
    ticks = _longer_than_any(line, 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def as_block(text: str, language: str = "text") -> str:
    fence = _longer_than_any(text, 3)
    return f"{fence}{language}\n{without_control_codes(text).rstrip()}\n{fence}"


def shortened(text: str) -> str:
    """Cuts long lines, and keeps only the last state of a progress bar."""
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
    return "\n".join(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..." for line in lines)


def _one_line(text: object) -> str:
    return " ".join(without_control_codes(text).split())


def _longer_than_any(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"sh": shlex.quote, "json": json.dumps, "text": as_text, "code": as_code, "block": as_block}
    environment.filters["short"] = shortened
    environment.tests["plain_address"] = re.compile(r"https?://[\w./?=#%:+-]+", re.ASCII).fullmatch
    return environment
