"""Pins: PEP 508 requirements, kept as they were written."""

import re

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted

NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
MAX_LENGTH = 1000

# Nearly every pin has this form, and knowing it spares every command the import of packaging.
_EVERYDAY = NAME + r"(?:==[0-9]+(?:\.[0-9]+)*(?:\.post[0-9]+)?(?:\+[a-z0-9]+(?:\.[a-z0-9]+)*)?)?"


def canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def pin_name(pin: str) -> str:
    """The canonical name of the package that a valid pin is about."""
    return canonical_name(re.split(r"[^A-Za-z0-9._-]", pin.strip(), maxsplit=1)[0])


def is_vendor_pin(pin: str) -> bool:
    """Whether it asks for a `+local` version."""
    return re.match(r"[^;@]*(?<![!=])===?\s*[^\s,;=]*\+", pin) is not None


def parse_pin(written: str) -> str:
    pin = written.strip()
    if len(pin) > MAX_LENGTH or not (re.fullmatch(_EVERYDAY, pin) or _is_requirement(pin)):
        raise BadInput(_what_is_wrong(pin))
    return pin


def first_repeat(pins: tuple[str, ...]) -> int | None:
    """The index of the first pin whose package an earlier one names."""
    first_at: dict[str, int] = {}
    return next((index for index, pin in enumerate(pins) if first_at.setdefault(pin_name(pin), index) != index), None)


def _is_requirement(pin: str) -> bool:
    from packaging.requirements import Requirement

    try:
        address = Requirement(pin).url
    except (ValueError, SyntaxError, RecursionError):
        return False
    return pin.isprintable() and (address is None or "://" in address)


def _what_is_wrong(pin: str) -> str:
    if pin.startswith("-"):
        return "a pin names a package and cannot be an installer's option; set indexes on the host or in pool.yaml"
    if pin.startswith(("<", ">", "!=", "==", "~=")):
        return f"{quoted(pin)} has no package name; inside [...], put a pin with a comma in quotes: 'vllm>=0.5,<0.6'"
    if near := re.fullmatch(f"({NAME}) *[=:@ ＝]+ *(v?[0-9][\\w.+!*-]*)", pin[:MAX_LENGTH]):
        return f"a pin needs '==' before its version; write {near[1]}=={near[2]}"
    if "，" in pin:
        return f"{quoted(pin)} holds a full-width comma; write ','"
    return f"{quoted(pin)} is not a pin; write one requirement, such as vllm==0.5.0 or 'httpx<0.28'"
