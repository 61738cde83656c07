"""What pool.yaml says of a kubernetes runner."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.quantities import parse_duration, parse_size
from reprofarm.scenario.readers import Keys, any_text, flag, integer, list_of, mapping_of, record, scalar
from reprofarm.scenario.values import parse_asset_address
from reprofarm.value import Value

_NAME = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_WORD = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_LEAST_PATIENCE = 10


class Resource(Value, frozen=True):
    """What one unit of an extended resource is, on the nodes that have the labels of `selector`."""

    name: str
    selector: dict[str, str] = {}
    vendor: str | None = None
    model: str | None = None
    arch: str | None = None
    vram: int | None = None
    partition: bool = False
    count: int | None = None  # on each node, where the plugin advertises shares of cards


class Settings(Value, frozen=True):
    kubeconfig: str | None = None
    context: str | None = None
    resources: tuple[Resource, ...] = ()
    node_selector: dict[str, str] = {}
    tolerations: tuple[str, ...] = ()  # the keys of taints
    claims: dict[str, str] = {}  # as the runner's `assets`, but to CLAIM or CLAIM/FOLDER
    cache_claim: str | None = None
    pull_secrets: tuple[str, ...] = ()
    runtime_class: str | None = None
    priority_class: str | None = None
    groups: tuple[int, ...] = ()  # of the device files, for an image whose user is not root
    queue_timeout: float = 6 * 3600
    patience: float = 120  # seconds for which a run outlives its connection to the farm


def keys(folder: Path) -> Keys:
    """Relative paths count from `folder`, the pool file's."""
    name = scalar(_shaped(_NAME, "a Kubernetes name, of lower-case letters, digits and '-'"))
    label_key = _shaped(rf"(?:{_NAME}/)?{_WORD}", "the key of a label or a taint, such as example.org/pool")
    label_value = _shaped(_WORD, "a label's value, of letters, digits, '-', '_' and '.'")
    labels = mapping_of(lambda node: any_text(node) and scalar(label_value)(node), key=label_key)
    claim = scalar(_shaped(rf"{_NAME}(?:/(?!\.\.(?:/|$))[^/]+)*/?", "CLAIM or CLAIM/FOLDER, without '..'"))
    resource = {
        "name": scalar(_shaped(rf"{_NAME}/{_WORD}", "an extended resource, such as amd.com/gpu")),
        "selector": labels,
        **dict.fromkeys(("vendor", "model", "arch"), scalar(str)),
        "vram": scalar(parse_size),
        "partition": flag,
        "count": integer(1, 4096),
    }
    return {
        "kubeconfig": scalar(lambda written: os.path.normpath(folder / os.path.expanduser(written))),
        "context": scalar(str),
        "resources": list_of(record(Resource, resource, required=["name"])),
        "node_selector": labels,
        "tolerations": list_of(scalar(label_key)),
        "claims": mapping_of(claim, key=_asset_key),
        "cache_claim": name,
        "pull_secrets": list_of(name),
        "runtime_class": name,
        "priority_class": name,
        "groups": list_of(integer(0, 2**31 - 1)),
        "queue_timeout": scalar(parse_duration),
        "patience": scalar(_patience),
    }


def _shaped(pattern: str, what: str) -> Callable[[str], str]:
    def parse(written: str) -> str:
        if not re.fullmatch(pattern, written, re.ASCII):
            raise BadInput(f"expected {what}, found {quoted(written)}")
        return written

    return parse


def _asset_key(written: str) -> str:
    return parse_asset_address(written if ":" in written else f"pool:{written}").removeprefix("pool:")


def _patience(written: str) -> float:
    if (seconds := parse_duration(written)) < _LEAST_PATIENCE:
        raise BadInput(f"must be at least {_LEAST_PATIENCE} s, or a healthy run would be taken for an abandoned one")
    return seconds
