"""Which existing image is the cheapest to turn into a lock's, and what that takes."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import msgspec

from reprofarm.containers.client import Image
from reprofarm.environment.images.labels import (
    DEPTH,
    PACKAGES,
    ROOT,
    STEP,
    WITH_CODE,
    labels_of,
    layer_labels,
    own_tags,
)
from reprofarm.environment.locks.lock import Lock
from reprofarm.files import digest
from reprofarm.scenario.pins import pin_name
from reprofarm.value import Value

MAX_DEPTH = 4  # package layers on one root
# Costs are in bytes of download.
PER_PACKAGE = 1_000_000
PER_LAYER = 100_000  # of starts that are about as near, the shallower leaves the other free to be removed
PER_CONTAINER = 1_000_000
REMOVAL_SHARE = 0.25  # removing is quick, but the bytes stay in the layers below
WORTH_KEEPING = 20_000_000

Contents = dict[str, tuple[str, int]]  # a package's name -> what identifies its files, and its size


class Start(Value, frozen=True):
    """An image to build on. The root has no tag here."""

    tag: str | None = None
    contents: Contents = {}
    depth: int = 0
    with_code: tuple[str, ...] = ()  # the packages that can have changed any of its files


class Plan(Value, frozen=True):
    """What `scripts/change_packages.py` is told."""

    going: list[str]
    coming: list[str]
    locked: list[str]
    base: list[str]
    outline: list[str]


def contents_of(lock: Lock, pins: Sequence[str]) -> Contents:
    addresses = {pin_name(pin): pin for pin in pins if "@" in pin}
    return {
        name: (digest(each.version, each.origin, sorted(each.sha256), each.commit, addresses.get(name))[:12], each.size)
        for name, each in lock.to_install.items()
    }


def lacking(contents: Contents, other: Contents) -> list[str]:
    """The packages of `contents` that `other` does not have in the same form."""
    return [name for name, (files, _) in contents.items() if name not in other or other[name][0] != files]


def starts_among(images: Iterable[Image]) -> list[Start]:
    starts = []
    for image in images:
        labels = labels_of(image)
        # An image that a user made from one of ours has its labels, but not its name.
        for tag in (tag for tag in own_tags(image) if "/env:" in tag):
            with suppress(KeyError, ValueError):
                contents = msgspec.json.decode(labels[PACKAGES], type=Contents)
                # Of an image that does not say, any package may have run.
                with_code = labels[WITH_CODE].split() if WITH_CODE in labels else contents
                starts.append(Start(tag, contents, int(labels[DEPTH]), tuple(with_code)))
    return starts


def nearest_first(
    starts: Iterable[Start], wanted: Contents, base: Collection[str], opened: Start | None = None
) -> list[Start]:
    """Those that are cheaper than the root, then the root. A container is already `opened` on one."""

    def cost(start: Start) -> float:
        work = _weight(wanted, lacking(wanted, start.contents))
        work += int(REMOVAL_SHARE * _weight(start.contents, lacking(start.contents, wanted)))
        return work + PER_LAYER * start.depth - (PER_CONTAINER if start == opened and start.tag else 0)

    # A package that replaced the base's own copy cannot be taken away again.
    able = [s for s in starts if s.depth < MAX_DEPTH and not any(n in base and n not in wanted for n in s.contents)]
    # Nor can what a package's own code did to the image.
    able = [start for start in able if set(start.with_code).isdisjoint(lacking(start.contents, wanted))]
    useful = [start for start in able if len(lacking(wanted, start.contents)) < len(wanted)]
    return [*sorted((start for start in useful if cost(start) < cost(Start())), key=cost), Start()]


def labels_for(wanted: Contents, start: Start, parent: Image, root: Image, with_code: Iterable[str]) -> dict[str, str]:
    own = {ROOT: root["Id"], PACKAGES: msgspec.json.encode(wanted).decode(), DEPTH: str(start.depth + 1)}
    own[WITH_CODE] = " ".join(sorted({*start.with_code, *with_code}))
    return layer_labels("packages", parent) | own


def is_worth_keeping(image: Image) -> bool:
    """Whether it is a large build from nothing."""
    starts = starts_among([image]) if labels_of(image)[STEP] == "packages" else []
    return any(start.depth == 1 and _weight(start.contents, start.contents) >= WORTH_KEEPING for start in starts)


def _weight(contents: Contents, names: Iterable[str]) -> int:
    return sum(contents[name][1] + PER_PACKAGE for name in names)
