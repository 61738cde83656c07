"""The switches that a sweep knows: the package's, then the workspace's own."""

from pathlib import Path

from reprofarm.scenario.change_loading import SHARED_KEYS
from reprofarm.scenario.document import Node
from reprofarm.scenario.pins import canonical_name
from reprofarm.scenario.readers import (
    Keys,
    choice,
    integer,
    list_of,
    load_document,
    mapping_of,
    one_line,
    read_versioned_fields,
    record,
    scalar,
)
from reprofarm.scenario.values import compile_regex, parse_name
from reprofarm.value import Value
from reprofarm.vendors import VENDOR_NAMES

FORMAT = 1
FILE_NAME = "switches.yaml"


class Switch(Value, frozen=True):
    about: str = ""
    source: str = ""
    env: dict[str, str | None] = {}
    flags: str = ""
    command: str = ""  # a regex for the command of `launch` that takes the flags
    stack: tuple[str, ...] = ()  # packages, of which the scenario must have one
    vendors: tuple[str, ...] = ()
    min_cards: int = 0


_KEYS: Keys = {
    "about": one_line,
    "source": one_line,
    "env": SHARED_KEYS["env"],
    "flags": one_line,
    "command": scalar(lambda written: compile_regex(written).pattern),
    "stack": list_of(scalar(canonical_name)),
    "vendors": list_of(choice(*VENDOR_NAMES)),
    "min_cards": integer(0, 1024),
}


def load_switches(workspace_root: Path) -> dict[str, Switch]:
    """By name. One of the workspace replaces the package's of the same name."""
    own = workspace_root / FILE_NAME
    return _read(Path(__file__).with_name(FILE_NAME)) | (_read(own) if own.exists() else {})


def _read(file: Path) -> dict[str, Switch]:
    keys: Keys = {"switches": mapping_of(_switch, key=parse_name)}
    return dict(read_versioned_fields(load_document(file, "catalogue of switches"), FORMAT, keys).get("switches", {}))


def _switch(node: Node) -> Switch:
    switch = record(Switch, _KEYS)(node)
    if not (switch.env or switch.flags):
        raise node.error("changes nothing; give it 'env' or 'flags'")
    return switch
