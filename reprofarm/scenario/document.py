"""Parses a YAML file into nodes that keep their spelling and know their line, and explains its syntax errors.

The tree is composed here, from PyYAML's events, so that the limits apply while the file is still being parsed.
PyYAML's own composer knows none of them, and deep nesting can crash its C version.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted, reason_with_place
from reprofarm.value import Value

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 50_000  # this and the next count an alias as all that it stands for
MAX_CHARACTERS = 4 * 2**20

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STRING_TAG = "tag:yaml.org,2002:str"


class Node(Value, frozen=True):
    """A scalar's text, a list or a mapping, with its place in the file."""

    content: "str | list[Node] | dict[str, Node]"
    file: Path | None
    line: int  # for a mapping's value, the line of its key
    plain: bool = False  # a scalar without quotes, which may stand for null, a number or a truth value
    label: str = ""  # the keys that lead to it, such as `expect.bug.exit`

    @property
    def is_null(self) -> bool:
        """Returns whether this is YAML's null, such as a key with no value."""
        return self.plain and self.content in _NULLS

    def error(self, reason: str, *, hint: str | None = None) -> BadInput:
        """Returns an error that names this node's file, line and label."""
        if self.label:
            reason = f"{self.label}: {reason}"
        return BadInput(reason, file=self.file, line=self.line, hint=hint)

    def error_from(self, cause: BadInput) -> BadInput:
        """Returns an error at this node that repeats another error's reason and hint."""
        return self.error(reason_with_place(cause), hint=cause.hint)

    def entries(self) -> dict[str, "Node"]:
        """Returns a mapping's values by key. Any other node has none."""
        if not isinstance(self.content, dict):
            return {}
        prefix = f"{self.label}." if self.label else ""
        return {key: replace(node, label=prefix + key[:64]) for key, node in self.content.items()}

    def items(self) -> list["Node"]:
        """Returns a list's items. Any other node counts as a list of one."""
        if not isinstance(self.content, list):
            return [self]
        return [replace(node, label=self.label) for node in self.content]

    def at(self, *keys: str) -> "Node":
        """Returns the node under these keys, or else the last one on the way that exists, as the place of an error."""
        node = self
        for key in keys:
            entries = node.entries()
            if key not in entries:
                break
            node = entries[key]
        return node


def parse_document(text: str, file: Path | None) -> Node:
    """Parses a file's one YAML document. An empty file is an empty mapping."""
    text = text.replace("\xa0", " ")  # web pages turn spaces into no-break ones, and nobody can see it
    try:
        root = _Composer(yaml.parse(text, Loader=_PARSER), file).document()
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two are for escapes beyond Unicode
        explained = _explain_syntax_error(error, text, file)
        if "nesting depth" in str(error):  # libyaml looks ahead, and may meet its own limit first
            explained = _too_deep(file, explained.line)
        raise explained from None  # the parser's error quotes the line, which may hold a password
    if root is None:
        return Node({}, file, 1)
    return root


class _Anchored(NamedTuple):
    """A node that has an anchor, and what each alias of it adds towards the limits."""

    node: Node
    values: int
    characters: int
    height: int


class _Composer:
    """Builds nodes from the parser's events, and counts them against the limits."""

    def __init__(self, events: Iterator[Any], file: Path | None) -> None:
        self._events = events
        self._file = file
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Node | None:
        """Returns the one document that is not empty, if there is one."""
        root = None
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            node, _ = self._node(next(self._events), 0)
            if node.is_null:
                continue
            if root is not None:
                raise self._error(event, "a second YAML document starts here", hint="remove the '---' line")
            root = node
        return root

    def _node(self, event: Any, depth: int) -> tuple[Node, int]:
        """Returns the node that starts at this event, and how many levels it holds."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag not in (None, _STRING_TAG):
            raise self._error(event, "a value that starts with '!' is a YAML tag", hint="put it in quotes")
        values_before = self._values
        characters_before = self._characters
        self._count(event, depth, 1, len(getattr(event, "value", "")))
        node, height = self._content(event, depth)
        if event.anchor:
            values = self._values - values_before
            characters = self._characters - characters_before
            self._anchors[event.anchor] = _Anchored(node, values, characters, height)
        return node, height

    def _content(self, event: Any, depth: int) -> tuple[Node, int]:
        line = _line_of(event)
        if isinstance(event, yaml.ScalarEvent):
            return Node(event.value, self._file, line, plain=not event.style and not event.tag), 0
        children = []
        height = 0
        for inner in self._events:
            if isinstance(inner, yaml.CollectionEndEvent):
                break
            child, child_height = self._node(inner, depth + 1)
            children.append(child)
            height = max(height, child_height + 1)
        if isinstance(event, yaml.SequenceStartEvent):
            return Node(children, self._file, line), height
        return Node(_mapping(children), self._file, line), height

    def _alias(self, event: Any, depth: int) -> tuple[Node, int]:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            hint = "put text that starts with * in quotes"
            raise self._error(event, "this alias has no finished anchor above it", hint=hint)
        self._count(event, depth + anchored.height, anchored.values, anchored.characters)
        return replace(anchored.node, line=_line_of(event)), anchored.height

    def _count(self, event: Any, depth: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if depth > MAX_DEPTH:
            raise _too_deep(self._file, _line_of(event))
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            reason = f"with its aliases expanded the file is over the limit of {limits}"
            raise self._error(event, reason, hint="cut it down")

    def _error(self, event: Any, reason: str, *, hint: str) -> BadInput:
        return BadInput(reason, file=self._file, line=_line_of(event), hint=hint)


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _too_deep(file: Path | None, line: int | None) -> BadInput:
    return BadInput(f"nested deeper than the limit of {MAX_DEPTH} levels", file=file, line=line, hint="flatten it")


def _mapping(children: list[Node]) -> dict[str, Node]:
    """Pairs up alternating keys and values. A mapping's own keys win over those that `<<` merges in."""
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.content, str):
            raise key.error("a key must be plain text", hint="put a value that starts with '{' or '[' in quotes")
        if key.plain and key.content == "<<":
            _merge(value, merged)
        elif key.content in own:
            first_line = own[key.content].line
            raise key.error(f"duplicate key {quoted(key.content)}, first given on line {first_line}", hint="keep one")
        else:
            own[key.content] = replace(value, line=key.line)
    return merged | own


def _merge(value: Node, merged: dict[str, Node]) -> None:
    for source in value.items():
        if not isinstance(source.content, dict):
            raise source.error("'<<' merges mappings", hint="give it an alias of one, such as '<<: *common'")
        for key, node in source.content.items():
            merged.setdefault(key, node)


class Typo(NamedTuple):
    """A common mistake in typing YAML."""

    pattern: str  # matches a line that has the mistake
    reason: str
    hint: str


_KEY = r"^ *(?:- +)?[\w.-]+"
_TYPOS = (
    Typo(r"^```", "a Markdown code fence", "remove the ``` lines"),
    Typo(r"^ *\t|^ *-\t|" + _KEY + r":\t", "a tab where YAML allows only spaces", "replace it with spaces"),
    Typo(r"^ *\u3000|" + _KEY + r":\u3000", "a full-width space", "replace it with ordinary spaces"),
    Typo(_KEY + r" *：", "a full-width colon '：' after the key", "write ':' and a space"),
    Typo(_KEY + r":(?!//)[^\s:]", "no space after the key's colon", "write 'key: value'"),
)
# The hint for each phrase of the parser's messages. The first that fits is taken.
_SYNTAX_HINTS = {
    "escape": "put text with backslashes in single quotes, not double",
    "quoted scalar": "close the quote",
    "flow": "close the bracket, and put an item that holds any of ,[]{}?: in quotes",
    "mapping values": "check the indentation, and put a value that holds ': ' in quotes",
    "simple key": "write 'key: value', or indent the line if it continues the one above",
}


def find_typo(line: str) -> Typo | None:
    """Returns the first common mistake that a line has, if any."""
    for typo in _TYPOS:
        if re.search(typo.pattern, line):
            return typo
    return None


def _explain_syntax_error(error: Exception, text: str, file: Path | None) -> BadInput:
    """Returns the parser's error as its likely cause and a hint. It never repeats a line, which may hold a password."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return _explain_bad_character(text, file)
    lines = text.rstrip("\n").split("\n")
    noticed_at = min(error.problem_mark.line, len(lines) - 1)
    started_at = noticed_at
    if error.context_mark:
        started_at = min(error.context_mark.line, noticed_at)
    message = " ".join(filter(None, (error.problem, error.context)))

    # A line that is not 'key: value' is only noticed on the next line that is.
    suspects = [noticed_at, *_previous_content_line(lines, noticed_at)]
    if "block" not in message:  # a block may have started far above the mistake
        suspects.insert(0, started_at)
    for index in suspects:
        typo = find_typo(lines[index])
        if typo:
            return BadInput(typo.reason, file=file, line=index + 1, hint=typo.hint)

    is_unfinished = re.search("flow|quoted scalar|simple key", message) and "escape" not in message
    index = started_at if is_unfinished else noticed_at
    return BadInput(f"not valid YAML: {message}", file=file, line=index + 1, hint=_syntax_hint(message))


def _previous_content_line(lines: list[str], index: int) -> list[int]:
    """Returns the index of the nearest line above that is neither blank nor a comment, as a list of at most one."""
    for above in reversed(range(index)):
        content = lines[above].strip()
        if content and not content.startswith("#"):
            return [above]
    return []


def _syntax_hint(message: str) -> str:
    for phrase, hint in _SYNTAX_HINTS.items():
        if phrase in message:
            return hint
    return "check the indentation, and put a value that starts with punctuation in quotes"


def _explain_bad_character(text: str, file: Path | None) -> BadInput:
    found = re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", text)
    if found is None:
        return BadInput("not valid YAML: an escape names no character", file=file, line=1, hint="use single quotes")
    return BadInput(
        f"control character U+{ord(found[0]):04X}, which YAML does not allow",
        file=file,
        line=text.count("\n", 0, found.start()) + 1,
        hint="remove it and save as plain text",
    )
