"""Changes: making one from flags, applying one to a setup, joining two, and saying what one does."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from reprofarm.errors import BadInput
from reprofarm.redaction import Redactor, remember
from reprofarm.scenario.change_loading import HARDWARE_KEYS, read_pins
from reprofarm.scenario.document import Node, parse_document
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.named_files import read_patch
from reprofarm.scenario.pins import is_vendor_pin, pin_name
from reprofarm.scenario.quantities import parse_moment
from reprofarm.scenario.readers import read_fields
from reprofarm.scenario.schema import Change, Hardware, Setup
from reprofarm.scenario.secrets import secrets_of_change
from reprofarm.scenario.values import parse_env_name, parse_image
from reprofarm.vendors import VENDOR_NAMES

T = TypeVar("T")
Given = TypeVar("Given")


def apply_change(setup: Setup, change: Change) -> Setup:
    remember(secrets_of_change(change))
    return replace(
        setup,
        image=change.image or setup.image,
        launch=change.launch or setup.launch,
        as_of=change.as_of or setup.as_of,
        pins=_changed_pins(setup.pins, setup.image, change),
        env=setup.env | change.env,
        assets=setup.assets | change.assets,
        hardware=_changed_hardware(setup.hardware, change),
        patches=(*setup.patches, change.patch) if change.patch else setup.patches,
    )


def merge_changes(first: Change, second: Change) -> Change:
    """Both as one change, `second` winning. The vendor pins of `first` go only if its own image is replaced."""
    with_hardware = [change for change in (first, second) if change.hardware]
    return Change(
        image=second.image or first.image,
        launch=second.launch or first.launch,
        as_of=second.as_of or first.as_of,
        pins=_changed_pins(first.pins, first.image, second),
        env=first.env | second.env,
        assets=first.assets | second.assets,
        hardware=_changed_hardware(first.hardware, second),
        keep_count=bool(with_hardware) and all(change.keep_count for change in with_hardware),
        patch=(first.patch or "") + (second.patch or "") or None,
    )


def _changed_pins(pins: Iterable[str], image: str | None, change: Change) -> tuple[str, ...]:
    new_image = image is not None and change.image not in (None, image)
    kept = [pin for pin in pins if not (new_image and is_vendor_pin(pin))]
    return tuple({pin_name(pin): pin for pin in (*kept, *change.pins)}.values())


def _changed_hardware(hardware: Hardware | None, change: Change) -> Hardware | None:
    if change.hardware and hardware and change.keep_count:
        return replace(change.hardware, count=hardware.count)
    return change.hardware or hardware


def describe_change(change: Change) -> str:
    """One short line, such as `image dtk-25.04.2, vllm==0.5.1, NCCL_DEBUG=INFO`."""
    # Long values are cut below, and half a secret would no longer be known for one.
    redactor = Redactor(secrets_of_change(change))
    change = replace(change, env=redactor.data(change.env), launch=redactor.data(change.launch))
    parts = [
        change.image and f"image {change.image}",
        *(f"{pin_name(pin)} from a URL" if "@" in pin else pin for pin in change.pins),
        change.as_of and f"as of {_describe_moment(change.as_of)}",
        *(f"unset {name}" if value is None else f"{name}={_short(value)}" for name, value in change.env.items()),
        change.hardware and f"hardware {_describe_hardware(change.hardware, change.keep_count)}",
        *(f"{address} at {mount}" for mount, address in change.assets.items()),
        change.launch and f"launch {_short(change.launch)}",
        change.patch and "a patch",
    ]
    shown = [part for part in parts if isinstance(part, str) and part]
    more = f" and {len(shown) - 6} more" if len(shown) > 6 else ""
    return ", ".join(shown[:6]) + more or "no change"


def _describe_moment(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC".removesuffix(" 23:59:59 UTC")


def _describe_hardware(hardware: Hardware, keep_count: bool) -> str:
    kind = " ".join(filter(None, (hardware.vendor, hardware.model, hardware.arch))) or "any device"
    return kind if keep_count else f"{hardware.count} x {kind}"


def _short(value: str) -> str:
    line = " ".join(value.split())
    return line if len(line) <= 40 else line[:37] + "..."


def change_from_flags(
    *,
    pins: Sequence[str] = (),
    env: Sequence[str] = (),
    image: str | None = None,
    patch: str | None = None,
    hardware: str | None = None,
    as_of: str | None = None,
) -> Change | None:
    """The change made on the spot, or None when no flag is given. BadInput names the flag."""
    wanted = _flag("--hardware", _hardware_fields, hardware)
    change = Change(
        pins=_flag("--pin", _pins, pins) or (),
        env=_flag("--env", lambda settings: dict(map(_setting, settings)), env) or {},
        image=_flag("--image", parse_image, image),
        patch=_flag("--patch", lambda name: read_patch(Path(name)), patch),
        as_of=_flag("--as-of", parse_moment, as_of),
        hardware=None if wanted is None else Hardware(**wanted),
        keep_count=wanted is not None and "count" not in wanted,
    )
    return None if change == Change() else change


def _flag(name: str, parse: Callable[[Given], T], given: Given | None) -> T | None:
    try:
        return None if given is None else parse(given)
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def _pins(written: Sequence[str]) -> tuple[str, ...]:
    return read_pins(Node([Node(pin, None, 1) for pin in written], None, 1))


def _setting(written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not equals:
        raise BadInput(f"{quoted(written)} has no value; write NAME=VALUE")
    return parse_env_name(name), value


def _hardware_fields(written: str) -> dict[str, Any]:
    if written.lstrip().startswith("{"):
        return read_fields(parse_document(written, None), HARDWARE_KEYS)
    pairs = [_hardware_pair(item.strip()) for item in _hardware_items(written.replace("，", ",").replace("：", ":"))]
    if len(dict(pairs)) < len(pairs):
        raise BadInput("a key is given twice; write it as vendor=amd,model=MI308X,count=2")
    return read_fields(Node({key: Node(value, None, 1) for key, value in pairs}, None, 1), HARDWARE_KEYS)


def _hardware_items(written: str) -> list[str]:
    first, *rest = written.split(",")
    if ":" in first and "=" not in first:
        vendor, _, device = first.partition(":")
        return [f"vendor={vendor}", device, *rest]
    return [first, *rest]


def _hardware_pair(item: str) -> tuple[str, str]:
    """A bare word is a vendor, an architecture or a model."""
    key, equals, value = item.partition("=")
    if equals:
        return key.strip(), value
    return ("vendor" if item.lower() in VENDOR_NAMES else "arch" if item.lower().startswith("gfx") else "model"), item
