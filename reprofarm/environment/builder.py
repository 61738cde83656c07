"""From a setup and a change to the image that runs it: base, apt, packages, build steps, patches."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from reprofarm.containers.client import DockerEngine, Image, engine_faults
from reprofarm.environment.catalogue import BaseImage, Toolkit, find_base
from reprofarm.environment.control import as_control
from reprofarm.environment.images.bases import Bases
from reprofarm.environment.images.labels import own_tags
from reprofarm.environment.images.layers import Layers
from reprofarm.environment.images.package_layer import PackageLayer
from reprofarm.environment.images.temporary import Leftovers
from reprofarm.environment.inventory import Inventory
from reprofarm.environment.locks.lock import Lock, read_lock
from reprofarm.environment.locks.resolver import ChangedSetup, Locker, lock_path
from reprofarm.errors import Blocked
from reprofarm.progress import Progress
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.pool import Grant, Pool
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.scenario.values import apt_alternatives
from reprofarm.value import Value


class Environment(Value, frozen=True):
    """An image that is ready to run, and what is in it."""

    image: str  # its id
    base: str  # where its base came from
    python: str
    python_version: str
    packages: dict[str, str]
    lock: Lock
    toolkit: Toolkit | None = None
    user: str = ""  # the image's
    built: bool = False  # whether any layer had to be built just now
    notes: tuple[str, ...] = ()


class Builder:
    def __init__(
        self, engine: DockerEngine, pool: Pool, workspace_images: Path, progress: Progress, grants: Sequence[Grant] = ()
    ) -> None:
        """`grants` are those of the runner that the images are for."""
        self._has_network = "network" in grants
        self._engine, self._pool, self._progress = engine, pool, progress
        self._find_base = partial(find_base, workspace_images=workspace_images, site_references=pool.images)
        self._bases = Bases(engine, self._find_base, progress, has_network=self._has_network)
        self._leftovers = Leftovers(engine)

    def lock(self, scenario: Scenario, setup: Setup, *, fresh: bool = False, must_write: bool = False) -> Lock:
        with engine_faults("resolving packages"):
            layers, base, root = self._foundation(setup)
            locker = Locker(base, layers.inventory(root), partial(layers.uv, root), self._pool.wheels, self._progress)
            return locker.lock_only(setup, lock_path(scenario, setup), fresh=fresh, must_write=must_write)

    def build(self, scenario: Scenario, setup: Setup, change: Change | None = None) -> Environment:
        """Raises Blocked if the setup cannot be built here, and FarmFault if the engine or the index fails."""
        changed = apply_change(setup, change) if change else setup
        if changed.hardware:
            changed = as_control(changed, self._find_base(changed.image))
        patch = _patch_step(changed.patches)
        with engine_faults("building the image"):
            layers, base, root = self._foundation(changed)
            path = lock_path(scenario, setup)
            with closing(PackageLayer(layers, root)) as packages:
                resolver = partial(packages.resolver, partial(read_lock, path), setup.pins)
                locker = Locker(base, layers.inventory(root), resolver, self._pool.wheels, self._progress)
                lock = lock_for(locker, path, setup, changed, change.pins if change else ())
                image = packages.build(lock, changed.pins)
            image, skipped = patch(layers, layers.with_build_steps(image, changed.build, scenario.folder))
            inventory = layers.inventory(image)
            notes = _notes(base, lock, layers.inventory(root), inventory)
        self._leftovers.add(image, layers.built, layers.holds)
        return Environment(
            image=image["Id"],
            base=_origin(base, root),
            python=inventory.python,
            python_version=inventory.python_version,
            packages=inventory.versions,
            lock=lock,
            toolkit=base.toolkit,
            user=image["Config"].get("User") or "",
            built=bool(layers.built),
            notes=(*notes, *locker.notes, *skipped),
        )

    def discard(self, environment: Environment) -> None:
        """Removes the layers that `build` had to make for a passing step of a search. Never fails.

        What another image builds on, or a container or another build's caller uses, stays.
        """
        self._leftovers.discard(environment.image)

    def _foundation(self, setup: Setup) -> tuple[Layers, BaseImage, Image]:
        """The image that packages are resolved for and installed on."""
        layers = Layers(self._engine, self._pool.wheels, self._progress, has_network=self._has_network)
        base = self._find_base(setup.image)
        image = self._bases.ensure(base)
        for tag in own_tags(image):
            layers.holds.take(tag)
        return layers, base, layers.with_apt(image, [apt_alternatives(need)[0] for need in setup.apt])


def _patch_step(patches: Sequence[str]) -> Callable[[Layers, Image], tuple[Image, list[str]]]:
    """Parses at once, so that a damaged patch is refused before a long build."""
    if not patches:
        return lambda _, image: (image, [])
    from reprofarm.environment.patches import parse_patches, with_patches

    return partial(with_patches, diffs=parse_patches(patches))


def lock_for(locker: Locker, path: Path, setup: Setup, changed: Setup, own_pins: Sequence[str]) -> Lock:
    """The lock to build `changed` from. `own_pins` are those that the change itself names."""
    if changed is setup:
        lock = locker.for_setup(setup, path)
        locker.warn_of_rebuilt(lock.to_install, setup.pins)
        return lock
    unchanged = read_lock(path)
    if unchanged is None and changed.image == setup.image:
        # A change may be what makes the setup installable at all.
        with suppress(Blocked):
            unchanged = locker.for_setup(setup, path)
    lock = locker.for_change(ChangedSetup(path, setup, changed, unchanged, tuple(own_pins)))
    named = set(map(pin_name, own_pins))
    as_locked = {name: each for name, each in lock.to_install.items() if name not in named}
    if unchanged:
        as_locked = {name: each for name, each in as_locked.items() if unchanged.packages.get(name) == each}
        locker.warn_of_rebuilt(as_locked, changed.pins)
    return lock


def _origin(base: BaseImage, root: Image) -> str:
    suite = (root["Config"].get("Labels") or {}).get("reprofarm.debian")
    if base.bootstrap and suite:
        python = " with conda-forge's Python" if base.bootstrap.conda else ""
        return f"Debian {suite}{python}, bootstrapped in place of {base.reference}"
    return base.reference or f"images/{base.name}/Dockerfile"


def lock_notes(lock: Lock) -> list[str]:
    return [f"A pin is newer than `as_of`, which moved up to {lock.moved_as_of}."] if lock.moved_as_of else []


def _notes(base: BaseImage, lock: Lock, before: Inventory, after: Inventory) -> tuple[str, ...]:
    notes = [*([base.note] if base.note else []), *lock_notes(lock)]
    if before != after and (base.vendor or base.stack or any("+" in v for v in before.versions.values())):
        from reprofarm.environment.locks.vendor_builds import harm_to, vendor_builds

        notes += harm_to(vendor_builds(before, base.stack, base.vendor is not None), before, after, lock)
    return tuple(notes)
