"""Takes secrets out of text. Every output goes through here: the terminal, JSON, JUnit, pages, captures and exports.

A secret is found in two ways. It is written in one of the forms of `secret_forms/`, such as `--api-key VALUE`. Or its
value is known, because a scenario or this machine's environment gives it, and is then found wherever it turns up.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from reprofarm.secret_forms import REDACTED, Found
from reprofarm.secret_forms.labels import find_labelled
from reprofarm.secret_forms.shapes import find_shaped
from reprofarm.secret_forms.words import fits_name, looks_made_up, looks_random

__all__ = [
    "REDACTED",
    "Redactor",
    "is_secret",
    "output_redactor",
    "redact",
    "remember",
    "secrets_in",
    "without_control_codes",
]

_SHORTEST_WORD = 8  # a shorter word is too likely to turn up by chance
_MOST_REPEATED = 100  # each costs a pass over the text
# Programs open and compare what these fields of an answer hold.
_IDENTIFYING_FIELDS = frozenset(("id", "scenario", "setup", "runner", "verdict", "path", "log", "results", "index"))

_CONTROL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_remembered: set[str] = set()


class Redactor:
    """Replaces the secrets in a text. Lines keep their numbers."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        """`known` holds the values that are secret wherever they turn up."""
        self._known = {spelling for value in known if _is_distinctive(value) for spelling in _spellings(value)}

    def text(self, text: str) -> str:
        return _replaced(text, self._find(text))

    def code(self, text: str) -> str:
        """For what must still run. A short word stays, as in `--api-key test`: the program may compare with it."""
        places = self._find(text)
        return _replaced(text, [each for each in places if not _is_short_word(text[each.start : each.end])])

    def data(self, value: Any, name: str = "", *, is_code: bool = False) -> Any:
        """Redacts every string in JSON-like data. A key counts as the name of what it holds."""
        if isinstance(value, dict):
            return {key: self.data(each, str(key), is_code=is_code) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(each, name, is_code=is_code) for each in value]
        if not isinstance(value, str):
            return value
        is_a_cells_key = name == "key" and value.count("/") >= 3
        if (name in _IDENTIFYING_FIELDS or is_a_cells_key) and not is_code and self._is_identifier(value):
            return value
        if fits_name(name, value) and not (is_code and _is_short_word(value)):
            scheme = re.match(r"(?:Bearer|Basic) ", value)
            return scheme[0] + REDACTED if scheme else REDACTED
        return self.code(value) if is_code else self.text(value)

    def _is_identifier(self, value: str) -> bool:
        """True for a name or a path, even if a password such as `my-server` happens to be a part of it."""
        if re.search(r"\s", value):
            return False
        return not _find_forms(value) and not any(known in value and looks_random(known) for known in self._known)

    def _find(self, text: str) -> list[Found]:
        places = _find_forms(text)
        # A key that one line labels is often repeated by another, such as an error message.
        labelled = dict.fromkeys(_value_of(text, each) for each in places)
        repeated = islice(filter(looks_random, labelled), _MOST_REPEATED)
        for value in self._known.union(repeated):
            places += _occurrences(text, value)
        return places


def redact(text: str) -> str:
    """Replaces the secrets that the text itself gives away."""
    return Redactor().text(text)


def without_control_codes(text: object) -> str:
    """Returns the text without the codes that move a terminal's cursor, colour its text or reverse its direction."""
    return _CONTROL_CODES.sub("", str(text))


def is_secret(name: str, value: str | None) -> bool:
    """Says whether a variable's value is a secret, or holds one."""
    return bool(value and _secrets_of_setting(name, value))


def secrets_in(data: object, name: str = "") -> set[str]:
    """The secret values in JSON-like data, such as variables and command lines."""
    if isinstance(data, str):
        return set(_secrets_of_setting(name, data))
    if isinstance(data, Mapping):
        return {value for key, each in data.items() for value in secrets_in(each, str(key))}
    if isinstance(data, list | tuple):
        return {value for each in data for value in secrets_in(each, name)}
    return set()


def remember(values: Iterable[str]) -> None:
    """Keeps these values out of all that this process prints from now on."""
    _remembered.update(values)


def output_redactor() -> Redactor:
    """The redactor that knows the remembered values, and the secrets of this process's environment."""
    return _output_redactor(len(_remembered))


@lru_cache(maxsize=1)
def _output_redactor(remembered_count: int) -> Redactor:
    """The count is the cache's key, since values are only ever added."""
    return Redactor(_remembered | secrets_in(os.environ))


@lru_cache(maxsize=4096)
def _secrets_of_setting(name: str, value: str) -> tuple[str, ...]:
    held = [_value_of(value, each) for each in _find_forms(value)]
    return (value, *held) if fits_name(name, value) else tuple(held)


def _find_forms(text: str) -> list[Found]:
    return [*find_shaped(text), *find_labelled(text)]


def _value_of(text: str, found: Found) -> str:
    """The secret at a place. Of a URL's login, that is the password."""
    value = text[found.start : found.end]
    return value if found.replacement else value.removesuffix("@").split(":", 1)[-1]


def _is_distinctive(value: str) -> bool:
    return len(value) >= _SHORTEST_WORD or (looks_made_up(value) and not value.isdigit())


def _is_short_word(value: str) -> bool:
    return len(value) < _SHORTEST_WORD and value.isalpha()


def _spellings(value: str) -> set[str]:
    """A value as it is, in a URL, and in a JSON string."""
    return {value, unquote(value), quote(value, safe="", errors="replace"), json.dumps(value)[1:-1]}


def _occurrences(text: str, value: str) -> Iterator[Found]:
    if value not in text:
        return
    pattern = re.escape(value)
    if not looks_random(value):
        # A password such as `postgres` is also a part of names and paths.
        pattern = rf"{pattern}(?<![A-Za-z0-9_]{pattern})(?![A-Za-z0-9_])"
        if value.isalpha():
            pattern += rf"(?<![/.-]{re.escape(value)})(?![/-]|\.\w)"
    yield from (Found(*each.span()) for each in re.finditer(pattern, text))


def _replaced(text: str, places: list[Found]) -> str:
    parts: list[str] = []
    done = 0
    for start, end, replacement in sorted(places, key=lambda each: (each.start, -each.end)):
        if start >= done:
            parts += (text[done:start], replacement)
        if end > done:
            parts.append("\n" * text.count("\n", max(start, done), end))
            done = end
    return "".join(parts) + text[done:]
