"""Readers turn a YAML node into a value, or raise BadInput with the file, the line and the mend.

A kind of file is a table from key to reader, and adding a key is one line:

    KEYS = {"base": text, "apt": list_of(text), "env": mapping_of(text), "pull": flag}

    def load_image(path: Path) -> Image:
        return Image(**read_fields(load_document(path, "image file"), KEYS, required=["base"]))

`record(Type, KEYS)` reads a nested mapping, `spelled(parse)` makes a reader of any `str -> value` function that
raises BadInput, and `node.at("key").error("...")` places a check that spans keys.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.scenario.document import MAX_BYTES, Node, parse_document
from reprofarm.scenario.messages import nearest, quoted, suggestion
from reprofarm.scenario.syntax_errors import slip_in
from reprofarm.text import read_text

T = TypeVar("T")
Reader = Callable[[Node], T]
Keys = Mapping[str, Reader[Any]]

_INTEGER = r"[-+]?[0-9]{1,30}"
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def load_document(path: Path, what: str) -> Node:
    return parse_document(read_text(path, MAX_BYTES, what), path)


def read_fields(node: Node, keys: Keys, required: Iterable[str] = ()) -> dict[str, Any]:
    """A mapping's values, each through its key's reader. A key with no value counts as left out."""
    entries = _entries(node)
    for key, entry in entries.items():
        if key not in keys:
            raise replace(entry, label=node.label).error(_unknown_key(key, keys))
    fields = {key: keys[key](entry) for key, entry in entries.items() if not entry.is_null}
    for key in required:
        if key not in fields:
            raise node.at(key).error("needs a value" if key in entries else f"missing key '{key}'; add it")
    return fields


def read_versioned_fields(root: Node, newest: int, keys: Keys, required: Iterable[str] = ()) -> dict[str, Any]:
    """`read_fields` for a file that may carry `format`, which is checked first: a newer one may have other keys."""
    stated = root.entries().get("format")
    if stated is not None and not stated.is_null and (found := integer(1, 10**6)(stated)) > newest:
        raise stated.error(f"{found} is newer than this reprofarm reads ({newest}); upgrade reprofarm")
    fields = read_fields(root, {"format": text, **keys}, required)
    return {key: value for key, value in fields.items() if key != "format"}


def record(build: Callable[..., T], keys: Keys, required: Iterable[str] = ()) -> Reader[T]:
    return lambda node: build(**read_fields(node, keys, required))


def list_of(item: Reader[T]) -> Reader[tuple[T, ...]]:
    """A list, or a single item in place of one."""
    return lambda node: tuple(item(entry) for entry in node.items())


def mapping_of(value: Reader[T], key: Callable[[str], str] = str) -> Reader[dict[str, T]]:
    """A mapping whose keys the user chooses. `key` checks one, and may give it a standard spelling."""

    def read(node: Node) -> dict[str, T]:
        values: dict[str, T] = {}
        for written, entry in _entries(node).items():
            key_node = Node(written, entry.file, entry.line, label=node.label)
            name = scalar(key)(key_node)
            if name in values:
                raise key_node.error(f"{quoted(written)} is given twice; keep one")
            values[name] = value(entry)
        return values

    return read


def scalar(parse: Callable[[str], T]) -> Reader[T]:
    """Read a scalar with `parse`, and give its BadInput the scalar's place."""

    def read(node: Node) -> T:
        written = text(node).strip()
        try:
            return parse(written)
        except BadInput as error:
            raise node.error(error.problem if error.file is None else str(error)) from None

    return read


def any_text(node: Node) -> str:
    """A scalar as it is spelled, even an empty one: `3.10` and `off` stay text."""
    if not isinstance(node.content, str):
        raise node.error(f"expected text, found {_kind(node)}; put text that holds ': ' or brackets in quotes")
    if re.search(r"[\0\ud800-\udfff]", node.content):
        raise node.error("holds a NUL or half a character; remove the escape")
    return node.content


def text(node: Node) -> str:
    if node.is_null or not any_text(node).strip():
        raise node.error("is empty; give it a value or remove it")
    return any_text(node)


def one_line(node: Node) -> str:
    return " ".join(text(node).split())


def flag(node: Node) -> bool:
    written = text(node).strip()
    if written.lower() not in _TRUTHS:
        raise node.error(f"expected true or false, found {quoted(written)}")
    return _TRUTHS[written.lower()]


def integer(lowest: int, highest: int) -> Reader[int]:
    def parse(written: str) -> int:
        if not re.fullmatch(_INTEGER, written) or not lowest <= int(written) <= highest:
            raise BadInput(f"expected a whole number from {lowest} to {highest}, found {quoted(written)}")
        return int(written)

    return scalar(parse)


def number(node: Node) -> float:
    written = text(node).strip()
    if not re.fullmatch(_NUMBER, written) or not math.isfinite(float(written)):
        raise node.error(f"expected a number such as 12.5, with no unit or comma, found {quoted(written)}")
    return float(written)


def choice(*options: str) -> Reader[str]:
    """One of some lower-case words, written in any letter case."""

    def parse(written: str) -> str:
        if written.lower() not in options:
            raise BadInput(f"unknown value {quoted(written)}; {suggestion(written, options)}")
        return written.lower()

    return scalar(parse)


def json_value(node: Node) -> Any:
    """Typed as in YAML 1.2: `true`, `null` and decimal numbers; `no` and dates stay text."""
    if isinstance(node.content, dict):
        return {key: json_value(entry) for key, entry in node.entries().items()}
    if isinstance(node.content, list):
        return [json_value(item) for item in node.items()]
    if not node.plain:
        return node.content
    if node.is_null:
        return None
    if node.content.lower() in ("true", "false"):
        return flag(node)
    if re.fullmatch(_INTEGER, node.content):
        return int(node.content)
    return number(node) if re.fullmatch(_NUMBER, node.content) else node.content


def _entries(node: Node) -> dict[str, Node]:
    if not isinstance(node.content, dict):
        slip = slip_in(node.content) if isinstance(node.content, str) and not node.is_null else None
        mend = slip or "write 'key: value' lines, or {} for none"
        raise node.error(f"expected a mapping, found {_kind(node)}; {mend}")
    return node.entries()


def _unknown_key(key: str, keys: Keys) -> str:
    if slip := slip_in(key):
        return slip
    mend = suggestion(key, keys)
    if not nearest(key, keys) and " " in key:
        mend += "; inside {...}, put a value that holds a comma in quotes"
    return f"unknown key {quoted(key)}; {mend}"


def _kind(node: Node) -> str:
    if isinstance(node.content, str):
        return "nothing" if node.is_null else "text"
    return "a list" if isinstance(node.content, list) else "a mapping"
