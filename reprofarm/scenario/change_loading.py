"""Reads a change, and the keys that it shares with a setup."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from reprofarm.errors import BadInput
from reprofarm.scenario.document import Node
from reprofarm.scenario.named_files import read_patch
from reprofarm.scenario.pins import first_repeat, parse_pin, pin_name
from reprofarm.scenario.quantities import parse_moment, parse_size
from reprofarm.scenario.readers import (
    Keys,
    any_text,
    choice,
    flag,
    integer,
    list_of,
    mapping_of,
    one_line,
    record,
    scalar,
    text,
)
from reprofarm.scenario.schema import Change, Hardware
from reprofarm.scenario.values import parse_asset_address, parse_env_name, parse_image, parse_mount_point
from reprofarm.vendors import VENDOR_NAMES

HARDWARE_KEYS: Keys = {
    "vendor": choice(*VENDOR_NAMES),
    "model": one_line,
    "arch": lambda node: one_line(node).lower(),
    "count": integer(1, 1024),
    "min_vram": scalar(parse_size),
    "driver": one_line,
    "exclusive": flag,
    "partition": flag,
}


def read_pins(node: Node) -> tuple[str, ...]:
    pins = list_of(_pin)(node)
    if (index := first_repeat(pins)) is not None:
        raise node.items()[index].error(f"{pin_name(pins[index])} is pinned twice; keep one pin for it")
    return pins


def _pin(node: Node) -> str:
    if isinstance(node.content, dict):
        raise node.error("expected pins, found a mapping; write a list such as [vllm==0.5.0]")
    return scalar(parse_pin)(node)


def _env_value(node: Node) -> str | None:
    return None if node.is_null else any_text(node)


SHARED_KEYS: Keys = {
    "image": scalar(parse_image),
    "launch": text,
    "hardware": record(Hardware, HARDWARE_KEYS),
    "pins": read_pins,
    "as_of": scalar(parse_moment),
    "env": mapping_of(_env_value, key=parse_env_name),
    "assets": mapping_of(scalar(parse_asset_address), key=parse_mount_point),
}


def change_keys(locate: Callable[[str], Path]) -> Keys:
    """`locate` finds the file that `patch` names."""

    def patch(name: str) -> str:
        if "://" in name:
            raise BadInput("expected a file, found a URL; download the diff and name the file")
        return read_patch(locate(name))

    return {**SHARED_KEYS, "patch": scalar(patch)}


def build_change(node: Node, fields: dict[str, Any]) -> Change:
    """The change made of the fields that `change_keys` read from this node."""
    count = node.at("hardware").entries().get("count")
    return Change(**fields, keep_count="hardware" in fields and (count is None or count.is_null))
