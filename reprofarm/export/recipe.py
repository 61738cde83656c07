"""What an export builds from: the base image and the exact packages."""

import re
from contextlib import suppress
from pathlib import Path
from string import Template

from packaging.requirements import Requirement

from reprofarm.environment.catalogue import BaseImage, find_base
from reprofarm.environment.images.bases import NoBaseImage
from reprofarm.environment.locks.lock import Lock, read_lock
from reprofarm.environment.locks.resolver import lock_path
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.export.history import History
from reprofarm.runners.docker.runner import DockerRunner
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.studies.farm import Farm
from reprofarm.text import read_text
from reprofarm.value import Value

_FROM = re.compile(r"^(\s*FROM\s+(?:--\S+\s+)*)(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE | re.MULTILINE)
_ARG = re.compile(r"^\s*ARG\s+(\w+)=[\"']?([^\s\"']+)", re.IGNORECASE | re.MULTILINE)


class OwnImage(Value, frozen=True):
    """A folder of images/ whose Dockerfile is built on the way."""

    folder: Path
    dockerfile: str  # its parent is `${BASE_IMAGE}`


class Foundation(Value, frozen=True):
    root: BaseImage  # the one that has a reference
    own: tuple[OwnImage, ...] = ()  # from the root up


def foundation(image: str, images: Path, through: tuple[str, ...] = ()) -> Foundation:
    """With public references only: the pool's own are of no use to others, and no business of theirs."""
    base = find_base(image, images)
    if base.reference or base.folder is None:
        return Foundation(base)
    if image in through:
        raise BadInput("builds on itself; change its FROM line", file=base.folder / "Dockerfile")
    parent, dockerfile = _with_open_parent(read_text(base.folder / "Dockerfile", 2**20, "Dockerfile"), base, images)
    below = foundation(parent, images, (*through, image))
    return Foundation(below.root, (*below.own, OwnImage(base.folder, dockerfile)))


def _with_open_parent(dockerfile: str, base: BaseImage, images: Path) -> tuple[str, str]:
    """The last image that it takes from outside, and the text with a build argument in that one's place."""
    stages, defaults = {"scratch", *(each[3] for each in _FROM.finditer(dockerfile))}, dict(_ARG.findall(dockerfile))
    names = {each[2]: Template(each[2]).safe_substitute(defaults) for each in _FROM.finditer(dockerfile)}
    outside = [name for name in names.values() if name not in stages]
    spelled = {name: find_base(name, images).reference for name in outside} | dict.fromkeys(outside[-1:], "$BASE_IMAGE")
    if not outside or None in spelled.values():
        raise Blocked(f"images/{base.name} cannot be exported: it must build on exactly one other folder or image")
    text = _FROM.sub(lambda each: each[0].replace(each[2], spelled.get(names[each[2]]) or each[2], 1), dockerfile)
    return outside[-1], f"ARG BASE_IMAGE\n{text}"


def find_lock(farm: Farm, scenario: Scenario, setup: Setup, change: Change | None, history: History) -> Lock | None:
    """None if it was never resolved and cannot be now, as for a vendor image that no engine here has."""
    changed = apply_change(setup, change) if change else setup
    if not changed.pins:
        return Lock()
    ran = history.of(changed).telling
    as_run = ran.environment.lock if ran and ran.environment else None
    if change and as_run:
        return as_run
    return _resolved(farm, scenario, setup, change) or _written(scenario, setup, changed) or as_run


def _resolved(farm: Farm, scenario: Scenario, setup: Setup, change: Change | None) -> Lock | None:
    image = (change and change.image) or setup.image
    for runner in _builders(farm):
        try:
            if _is_at_hand(farm, runner, image):
                builder = runner.builder
                return builder.build(scenario, setup, change).lock if change else builder.lock(scenario, setup)
        except (NoBaseImage, FarmFault) as problem:
            farm.progress.note(f"The packages could not be resolved on '{runner.config.name}': {problem}")
    return None


def _builders(farm: Farm) -> list[DockerRunner]:
    """The pool's builder, else this machine's engines: an export should not wait for every machine."""
    engines = [runner for runner in farm.runners() if isinstance(runner, DockerRunner)]
    named = [runner for runner in engines if runner.config.name == farm.pool.builder]
    return named or [runner for runner in engines if runner.engine.is_local][:1] or engines[:1]


def _is_at_hand(farm: Farm, runner: DockerRunner, image: str) -> bool:
    """A vendor's image takes tens of gigabytes, and is not pulled only to be exported."""
    root = find_base(foundation(image, farm.workspace.images).root.name, farm.workspace.images, farm.pool.images)
    return root.vendor is None or runner.engine.image(str(root.reference)) is not None


def _written(scenario: Scenario, setup: Setup, changed: Setup) -> Lock | None:
    """The lock beside the scenario, if it meets the pins."""
    lock = read_lock(lock_path(scenario, setup))
    is_for_it = (changed.image, changed.as_of) == (setup.image, setup.as_of)
    return lock if lock and is_for_it and all(_meets(lock, pin) for pin in changed.pins) else None


def _meets(lock: Lock, pin: str) -> bool:
    with suppress(KeyError, ValueError):
        return Requirement(pin).specifier.contains(lock.packages[pin_name(pin)].version, prereleases=True)
    return False
