"""Renders an export's templates, with a filter for each kind of place that a user's text goes into."""

import json
import re
import shlex
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from reprofarm.redaction import without_control_codes

_LONGEST_LINE = 400
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|(?<=^\d)[.)](?= )")
_PLAIN_ADDRESS = re.compile(r"https?://[\w./?=#%:+-]+", re.ASCII)


def render(template: str, **values: Any) -> str:
    """Returns the text of a file in `templates/`, filled with the values."""
    return _environment().get_template(template).render(**values)


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {
        "sh": shlex.quote,
        "json": json.dumps,
        "text": _as_text,
        "code": _as_code,
        "block": _as_block,
        "short": _shorten_lines,
    }
    environment.tests["plain_address"] = _PLAIN_ADDRESS.fullmatch
    return environment


def _as_text(text: object) -> str:
    """Returns one line that Markdown shows as it is. An `@name` in it notifies nobody."""
    escaped = _MARKUP.sub(r"\\\g<0>", _one_line(text))
    return re.sub(r"@(?=\w)", "@\u200b", escaped)


def _as_code(text: object) -> str:
    line = _one_line(text)
    if "`" not in line:
        return f"`{line}`"
    fence = _fence_for(line, 1)
    return f"{fence} {line} {fence}"


def _as_block(text: str, language: str = "text") -> str:
    fence = _fence_for(text, 3)
    return f"{fence}{language}\n{without_control_codes(text).rstrip()}\n{fence}"


def _shorten_lines(text: str) -> str:
    """Cuts long lines, and keeps only the last state of a progress bar."""
    lines = []
    for line in text.split("\n"):
        last_state = line.rstrip("\r").rpartition("\r")[2]
        if len(last_state) > _LONGEST_LINE:
            last_state = f"{last_state[:_LONGEST_LINE]} ..."
        lines.append(last_state)
    return "\n".join(lines)


def _one_line(text: object) -> str:
    return " ".join(without_control_codes(text).split())


def _fence_for(text: str, shortest: int) -> str:
    """Returns a row of backticks that is longer than any in the text."""
    longest_inside = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest_inside + 1)
