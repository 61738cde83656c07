"""Finds the code in a report: its Python scripts, and the request that the reporter sent to a server.

Scripts are parsed to tell them from other text, and are never run.
"""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from reprofarm.intake.report_text import ReportLine, ReportText
from reprofarm.intake.shell import option_value, read_words, unquoted

# "import os, sys", "import numpy as np", "from vllm import LLM"
_IMPORT = re.compile(r" *(?:import [\w.]+(?: as \w+|(?:, [\w.]+)*) *$|from [\w.]+ import [\w(*])")
_MOST_SCRIPTS = 5
_MOST_LINES = 1500
# A user's turn in a chat request, with its text as a JSON string in group 1: '"role": "user", "content": "Hi"'.
_USER_TURN = r'"role": ?"user",\s*"content": ?("(?:[^"\\\n]|\\.){1,2000}")'
# JSON that a scenario's YAML cannot hold: NaN, a surrogate, a control character or a huge exponent.
_UNWRITABLE_JSON = re.compile(r"NaN|Infinity|\\u(?i:d[89a-f]|000)|\de\+?\d{3}")
_LONGEST_BODY = 8000


class ReportedScript(NamedTuple):
    """A Python script in a report."""

    source: str
    line: int
    strings: tuple[str, ...]  # its literals, among which are the paths and models that it needs

    @property
    def is_client(self) -> bool:
        """Whether it sends requests to a server."""
        return bool(re.search(r"https?://(?:localhost|127\.0\.0\.1|0\.0\.0\.0)|\bOpenAI\(|/v1/", self.source))


def find_scripts(report: ReportText) -> list[ReportedScript]:
    """Returns the first few scripts in a report."""
    scripts = []
    for lines in islice(_candidates(report), 4 * _MOST_SCRIPTS):
        script = _read_script(lines)
        if script:
            scripts.append(script)
    return scripts[:_MOST_SCRIPTS]


def _candidates(report: ReportText) -> Iterator[list[ReportLine]]:
    """Yields the lines that may be a script: a code block that is valid Python, or else all from an import onwards."""
    for block, group in groupby(report.lines, key=lambda line: line.block):
        lines = list(group)
        start = _first_import(lines)
        if start is None:
            continue
        if block:
            tree, _ = _parse(lines[:_MOST_LINES])
            if tree:
                start = 0
        yield lines[start : start + _MOST_LINES]


def _first_import(lines: Sequence[ReportLine]) -> int | None:
    """Returns the index of the first import. One that follows a log line is part of a traceback, and is skipped."""
    for index, line in enumerate(lines):
        if _IMPORT.match(line.text) and (index == 0 or lines[index - 1].kind != "log"):
            return index
    return None


def _read_script(lines: list[ReportLine]) -> ReportedScript | None:
    """Returns the script at the start of some lines. It ends where the text stops being Python."""
    for _ in range(5):
        tree, bad_line = _parse(lines)
        if tree or bad_line <= 1:
            break
        lines = lines[: bad_line - 1]
    if not tree:
        return None
    # The reporter's next words, such as `Output`, can be valid Python.
    while tree.body and _does_nothing(tree.body[-1]):
        last = tree.body.pop()
        lines = lines[: last.lineno - 1]
    nodes = list(ast.walk(tree))
    if not any(isinstance(node, ast.Call) for node in nodes):
        return None
    strings = tuple(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return ReportedScript(_source_of(lines).strip("\n") + "\n", lines[0].number, strings)


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    if not isinstance(statement, ast.Expr):
        return False
    source = ast.unparse(statement)
    return source.startswith("Traceback") or "(" not in source


def _source_of(lines: Sequence[ReportLine]) -> str:
    return textwrap.dedent("\n".join(line.raw.replace("\xa0", " ") for line in lines))


def _parse(lines: Sequence[ReportLine]) -> tuple[ast.Module | None, int]:
    """Returns the syntax tree, or else None and the number of the first invalid line (0 if that is unknown)."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(_source_of(lines)), 0
    except SyntaxError as error:
        return None, min(error.lineno or 0, len(lines))
    except (ValueError, RecursionError, MemoryError):
        return None, 0


def find_request(report: ReportText) -> dict[str, Any] | None:
    """Returns an `http` probe for the first `curl` that posts JSON.

    Only the URL's path is kept, so the probe can reach no other host.
    """
    for found in islice(report.find(r"\bcurl (?=\S)"), 20):
        words = read_words(report, found.row, report.column(found)).words
        path = _url_path(words)
        body = _parse_small_json(option_value(words, "-d", "--data", "--data-raw", "--json") or "")
        if path and isinstance(body, dict):
            return {"http": path, "json": body}
    return None


def find_prompt(report: ReportText) -> str | None:
    """Returns the text of the first user turn that the report shows in JSON."""
    found = report.first(_USER_TURN)
    if found is None:
        return None
    # Search again in the raw lines, where the prompt still has its full-width punctuation.
    raw = "\n".join(line.raw for line in report.lines[found.row : found.row + 3])
    turn = re.search(_USER_TURN, raw)
    if not turn:
        return None
    prompt = _parse_small_json(turn[1])
    if isinstance(prompt, str) and prompt.strip():
        return prompt
    return None


def _url_path(words: Sequence[str]) -> str | None:
    """Returns the path of the first word that is a URL with a plain path."""
    for word in words:
        url = unquoted(word)
        if not re.match(r"https?://|[\w.]+:\d+/", url):
            continue
        if "://" not in url:
            url = f"//{url}"
        try:
            path = urlsplit(url).path
        except ValueError:
            continue
        if re.fullmatch(r"(?:/[\w.-]+)+/?", path):
            return path
    return None


def _parse_small_json(text: str) -> Any:
    """Returns a JSON value, or None if it is invalid, or too large or unusual for a scenario file."""
    containers = text.count("[") + text.count("{")
    if len(text) > _LONGEST_BODY or containers >= 50 or _UNWRITABLE_JSON.search(text):
        return None
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return None
