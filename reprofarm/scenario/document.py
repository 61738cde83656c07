"""A YAML file as a tree of nodes that keep their spelling and know their line.

The tree is composed here, from PyYAML's events, so that the limits apply while the file is still being parsed:
PyYAML's own composer knows none of them, and deep nesting can crash its C version.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.syntax_errors import explain
from reprofarm.value import Value

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 50_000  # this and the next count an alias as all that it stands for
MAX_CHARACTERS = 4 * 2**20

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STRING_TAG = "tag:yaml.org,2002:str"


class Node(Value, frozen=True):
    """A scalar's text, a list or a mapping. `label` is the way to it, such as `expect.bug.exit`."""

    content: "str | list[Node] | dict[str, Node]"
    file: Path | None
    line: int  # of its key, for a mapping's value
    plain: bool = False  # a scalar without quotes, which may stand for null, a number or a truth value
    label: str = ""

    @property
    def is_null(self) -> bool:
        return self.plain and self.content in _NULLS

    def error(self, problem: str) -> BadInput:
        return BadInput(f"{self.label}: {problem}" if self.label else problem, file=self.file, line=self.line)

    def entries(self) -> dict[str, "Node"]:
        """A mapping's values by key; nothing for any other node."""
        if not isinstance(self.content, dict):
            return {}
        prefix = f"{self.label}." if self.label else ""
        return {key: replace(node, label=prefix + key[:64]) for key, node in self.content.items()}

    def items(self) -> list["Node"]:
        """A list's items; any other node is a list of one."""
        if not isinstance(self.content, list):
            return [self]
        return [replace(node, label=self.label) for node in self.content]

    def at(self, *keys: str) -> "Node":
        """The node under these keys, or the last one on the way that exists: the place for an error."""
        node = self
        for key in keys:
            if key not in (entries := node.entries()):
                break
            node = entries[key]
        return node


def parse_document(text: str, file: Path | None) -> Node:
    """The file's one document. An empty file is an empty mapping."""
    text = text.replace("\xa0", " ")  # web pages turn spaces into no-break ones, and nobody can see it
    try:
        root = _Composer(yaml.parse(text, Loader=_PARSER), file).document()
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two: escapes beyond Unicode
        refusal = explain(error, text, file)
        if "nesting depth" in str(error):  # libyaml looks ahead, and may meet its own limit first
            refusal = BadInput(_TOO_DEEP, file=file, line=refusal.line)
        raise refusal from None
    return Node({}, file, 1) if root is None else root


class _Anchored(Value, frozen=True):
    node: Node
    values: int
    characters: int
    height: int


class _Composer:
    def __init__(self, events: Iterator[Any], file: Path | None) -> None:
        self._events, self._file = events, file
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = 0

    def document(self) -> Node | None:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node, _ = self._node(next(self._events), 0)
                if not node.is_null and root is not None:
                    raise self._error(event, "a second YAML document starts here; remove the '---' line")
                root = root if node.is_null else node
        return root

    def _node(self, event: Any, depth: int) -> tuple[Node, int]:
        """The node that starts at this event, and how many levels it holds."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in (None, _STRING_TAG):
            raise self._error(event, "a value that starts with '!' is a YAML tag; put it in quotes")
        values, characters = self._values, self._characters
        self._count(event, depth, 1, len(getattr(event, "value", "")))
        node, height = self._content(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(node, self._values - values, self._characters - characters, height)
        return node, height

    def _content(self, event: Any, depth: int) -> tuple[Node, int]:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            return Node(event.value, self._file, line, plain=not event.style and not event.tag), 0
        children, height = [], 0
        while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
            child, child_height = self._node(inner, depth + 1)
            children.append(child)
            height = max(height, child_height + 1)
        is_list = isinstance(event, yaml.SequenceStartEvent)
        return Node(children if is_list else _mapping(children), self._file, line), height

    def _alias(self, event: Any, depth: int) -> tuple[Node, int]:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise self._error(
                event, "this alias has no finished anchor above it; put text that starts with * in quotes"
            )
        self._count(event, depth + anchored.height, anchored.values, anchored.characters)
        return replace(anchored.node, line=event.start_mark.line + 1), anchored.height

    def _count(self, event: Any, depth: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise self._error(event, f"with its aliases expanded the file is over the limit of {limits}; cut it down")

    def _error(self, event: Any, problem: str) -> BadInput:
        return BadInput(problem, file=self._file, line=event.start_mark.line + 1)


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.content, str):
            raise key.error("a key must be plain text; put a value that starts with '{' or '[' in quotes")
        if key.plain and key.content == "<<":
            _merge(value, merged)
        elif key.content in own:
            first = own[key.content].line
            raise key.error(f"duplicate key {quoted(key.content)}, first given on line {first}; keep one")
        else:
            own[key.content] = replace(value, line=key.line)
    return merged | own


def _merge(value: Node, merged: dict[str, Node]) -> None:
    for source in value.items():
        if not isinstance(source.content, dict):
            raise source.error("'<<' merges mappings; give it an alias of one, such as '<<: *common'")
        merged.update({key: node for key, node in source.content.items() if key not in merged})
