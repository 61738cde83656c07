"""Loads a scenario's folder into a checked Scenario."""

import os
from functools import partial
from pathlib import Path
from typing import Any, get_args

from reprofarm.errors import BadInput
from reprofarm.redaction import remember
from reprofarm.scenario.change_loading import SHARED_KEYS, build_change, change_keys
from reprofarm.scenario.conditions import check_observable, read_expect, read_probe
from reprofarm.scenario.document import MAX_BYTES, Node, parse_document
from reprofarm.scenario.layout import scenario_file
from reprofarm.scenario.named_files import NamedFiles, read_reference, read_snapshot
from reprofarm.scenario.quantities import parse_duration, parse_size
from reprofarm.scenario.readers import (
    Keys,
    choice,
    list_of,
    mapping_of,
    number,
    one_line,
    read_fields,
    read_versioned_fields,
    record,
    scalar,
    text,
)
from reprofarm.scenario.schema import FORMAT, REPORTED, Expect, Need, Network, Reference, Replies, Scenario, Setup
from reprofarm.scenario.secrets import secrets_of_setup
from reprofarm.scenario.values import parse_apt_name, parse_http_url, parse_name, parse_tag
from reprofarm.text import decode, printable, read_text

GENERIC_STAND_IN = "This is a reduction, not the setup as reported."

_SCENARIO_KEYS: Keys = {
    "title": one_line,
    "source": scalar(str),
    "status": choice("open", "fixed"),
    "tags": list_of(scalar(parse_tag)),
    "assumed": list_of(scalar(str)),
}
_SETUP_KEYS: Keys = {
    **SHARED_KEYS,
    "stand_in": scalar(str),
    "missing": list_of(scalar(str)),
    "apt": list_of(scalar(parse_apt_name)),
    "build": list_of(text),
    "ready": scalar(parse_http_url),
    "probes": list_of(read_probe),
    "replies": record(Replies, {"file": scalar(str), "field": scalar(str)}, required=["file"]),
    "artifacts": list_of(scalar(str)),
    "caches": list_of(scalar(str)),
    "timeout": scalar(parse_duration),
    "ready_timeout": scalar(parse_duration),
    "network": choice(*get_args(Network)),
    "needs": list_of(choice(*get_args(Need))),
    "memory": scalar(parse_size),
    "shm": scalar(parse_size),
}


def load_scenario(folder: Path) -> Scenario:
    """Raises BadInput, with the file, the line and the mend, for whatever is wrong in it."""
    return load_with_sources(folder)[0]


def load_with_sources(folder: Path) -> tuple[Scenario, list[str]]:
    """The scenario, and the files of its folder that decide what it is."""
    folder = Path(os.path.abspath(folder))
    _refuse_undecodable(folder)
    file, files = scenario_file(folder), NamedFiles(folder)
    source = read_text(file, MAX_BYTES, "scenario file")
    root = parse_document(source, file)
    # Reductions inherit `expect`, so their node is kept and read last.
    keys = {**_SCENARIO_KEYS, **_setup_keys(files, None), "reductions": lambda node: node}
    fields = read_versioned_fields(root, FORMAT, keys, required=["title", "image", "launch", "expect"])
    about = {key: fields.pop(key) for key in _SCENARIO_KEYS if key in fields}
    reductions_node = fields.pop("reductions", None)
    reported = _setup(REPORTED, fields, root)
    reductions = _reductions(reductions_node, files, reported.expect) if reductions_node else ()
    scenario = Scenario(name=folder.name, folder=folder, text=source, setups=(reported, *reductions), **about)
    return scenario, [file.name, *files.found]


def _refuse_undecodable(folder: Path) -> None:
    """A zip file made on a Chinese Windows unpacks to names in GBK."""
    if printable(folder.name) != folder.name:
        raise BadInput(f"the folder's name is not UTF-8; rename it to {decode(os.fsencode(folder.name))}", file=folder)


def _setup_keys(files: NamedFiles, inherited: Expect | None) -> Keys:
    fix_keys = change_keys(files.locate)
    return {
        **_SETUP_KEYS,
        "snapshot": scalar(lambda name: read_snapshot(files.locate(name))),
        "reference": partial(_reference, files),
        "expect": lambda node: read_expect(node, inherited),
        "fixes": mapping_of(lambda node: build_change(node, read_fields(node, fix_keys)), key=parse_name),
    }


def _reference(files: NamedFiles, node: Node) -> Reference:
    tolerance = read_fields(node, {"file": text, "tolerance": number}, required=["file"]).get("tolerance")
    if tolerance is not None and tolerance < 0:
        raise node.at("tolerance").error("cannot be negative")
    return scalar(partial(read_reference, files, tolerance=tolerance))(node.at("file"))


def _setup(name: str, fields: dict[str, Any], node: Node) -> Setup:
    setup = Setup(name=name, **fields)
    remember(secrets_of_setup(setup))
    check_observable(setup, node)
    return setup


def _reductions(node: Node, files: NamedFiles, expect: Expect) -> tuple[Setup, ...]:
    keys = _setup_keys(files, expect)
    defaults = {"expect": expect, "stand_in": GENERIC_STAND_IN}
    setups: dict[str, Setup] = {}
    for name, entry in mapping_of(lambda entry: entry, key=_reduction_name)(node).items():
        if twin := setups.get(name.casefold()):  # their locks would be one file on Windows and macOS
            raise entry.error(f"differs from '{twin.name}' only in letter case; rename one")
        fields = read_fields(entry, keys, required=["image", "launch"])
        setups[name.casefold()] = _setup(name, defaults | fields, entry)
    return tuple(setups.values())


def _reduction_name(written: str) -> str:
    if written.casefold() == REPORTED:
        raise BadInput(f"'{REPORTED}' is the name of the top-level setup; give the reduction another")
    if len(parse_name(written).encode()) > 200:
        raise BadInput("the name is too long for its lock file; shorten it")
    return written
