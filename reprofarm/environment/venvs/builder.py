"""From a setup and a change to the environment that runs it, on this machine's Python."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from reprofarm.environment.builder import Environment, lock_for, lock_notes
from reprofarm.environment.catalogue import BaseImage, find_base
from reprofarm.environment.control import as_control
from reprofarm.environment.images.bases import NoBaseImage
from reprofarm.environment.inventory import Inventory
from reprofarm.environment.locks.lock import Lock, read_lock
from reprofarm.environment.locks.resolver import GuestLocker, lock_path
from reprofarm.environment.venvs.existing import differences, refuse_installing
from reprofarm.environment.venvs.interpreter import Interpreter
from reprofarm.environment.venvs.layers import Layer, Stack
from reprofarm.environment.venvs.pythons import Python, base_python, existing_python, version_of
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.files import digest
from reprofarm.progress import Progress
from reprofarm.sandbox.launcher import Sandbox
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.folder import folder_digest, own_entries
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.schema import Change, Scenario, Setup

if TYPE_CHECKING:
    from reprofarm.environment.uv import Uv
    from reprofarm.environment.venvs.layering import Layering


class VenvBuilder:
    def __init__(self, sandbox: Sandbox, config: RunnerConfig, pool: Pool, images: Path, progress: Progress) -> None:
        self._sandbox, self._config, self._pool, self._progress = sandbox, config, pool, progress
        self._has_network = "network" in config.grants or not sandbox.is_confined
        self.find_base = partial(find_base, workspace_images=images)
        self._pythons: dict[str, Python] = {}
        self._interpreters: dict[str, Interpreter] = {}
        self._handed_out: dict[str, list[Stack]] = {}
        self._guard = threading.Lock()

    @cached_property
    def existing(self) -> Python | None:
        """Raises Blocked if the pool names one that does not work."""
        settings = self._sandbox.settings
        return existing_python(settings.python, settings.env) if settings.python else None

    def interpreter(self, environment: Environment) -> Interpreter:
        return self._interpreters[environment.image]

    def lock(self, scenario: Scenario, setup: Setup, *, fresh: bool = False, must_write: bool = False) -> Lock:
        if self.existing:
            raise Blocked(f"the runner '{self._config.name}' uses an existing environment, and so locks nothing")
        with host_faults("resolving packages"):
            base = self.find_base(setup.image)
            locker = self._locker(base, self._python_for(base), scenario, setup, Stack())
            return locker.lock_only(setup, lock_path(scenario, setup), fresh=fresh, must_write=must_write)

    def build(self, scenario: Scenario, setup: Setup, change: Change | None = None) -> Environment:
        """Raises Blocked if the setup cannot be built here, and FarmFault if the index or the disk fails."""
        changed, stack = apply_change(setup, change) if change else setup, Stack()
        with host_faults("building the environment"):
            if self.existing:
                refuse_installing(change, self._config.name)
                made, environment = self._on_existing(self.existing, scenario, changed, stack)
            else:
                made, environment = self._from_lock(scenario, setup, changed, change.pins if change else (), stack)
        with self._guard:
            self._interpreters[environment.image] = made
            self._handed_out.setdefault(environment.image, []).append(stack)
        return environment

    def discard(self, environment: Environment) -> None:
        """Removes the layers that `build` had to make for a passing step of a search, unless they are in use."""
        with self._guard:
            handed_out = self._handed_out.get(environment.image)
            stack = handed_out.pop(0) if handed_out else Stack()
        stack.holds.release()
        for layer in stack.built:
            layer.remove()

    def _from_lock(
        self, scenario: Scenario, setup: Setup, changed: Setup, own_pins: Sequence[str], stack: Stack
    ) -> tuple[Interpreter, Environment]:
        base = self.find_base(changed.image)
        changed = as_control(changed, base)
        python, diffs = self._python_for(base), _parsed(changed.patches)
        locker = self._locker(base, python, scenario, setup, stack)
        lock = lock_for(locker, lock_path(scenario, setup), setup, changed, own_pins)
        layer = self._with_packages(python, lock, changed.pins, stack)
        layer = self._with_steps(python, layer, layer.key, scenario, changed, stack) or layer
        layer, skipped = self._with_patches(python, layer, diffs, stack)
        origin = f"this machine's Python {python.version} and libraries, in place of {base.reference}"
        notes = (f"It ran without a container, on {origin}.", *lock_notes(lock), *locker.notes, *skipped)
        made = Interpreter(self._sandbox, python, layer)
        return made, _environment(layer.name, origin, made, layer.inventory, lock, stack, notes)

    def _on_existing(
        self, python: Python, scenario: Scenario, setup: Setup, stack: Stack
    ) -> tuple[Interpreter, Environment]:
        inventory = self._existing_inventory
        layer = self._with_steps(python, None, (python, inventory), scenario, setup, stack)
        made, origin = Interpreter(self._sandbox, python, layer), f"an existing Python {python.version} environment"
        notes = (f"It ran in {origin}, in place of the image {setup.image}.", *differences(setup.pins, inventory))
        # A checkout changes without a trace in any list, so no stored run may pass for one of these.
        name = f"existing:{os.urandom(10).hex()}"
        return made, _environment(name, origin, made, inventory, Lock(), stack, notes)

    @cached_property
    def _existing_inventory(self) -> Inventory:
        assert self.existing is not None
        return self._layering.inventory(Interpreter(self._sandbox, self.existing))

    def _python_for(self, base: BaseImage) -> Python:
        if (version := version_of(base)) is None:
            raise NoBaseImage(f"the runner '{self._config.name}' {needs_image(base)}")
        if version not in self._pythons:
            self._pythons[version] = base_python(version, base.name, self._sandbox.settings.env, self._progress)
        return self._pythons[version]

    def _locker(self, base: BaseImage, python: Python, scenario: Scenario, setup: Setup, stack: Stack) -> GuestLocker:
        @contextmanager
        def open_uv() -> Iterator["Uv"]:
            from reprofarm.environment.relay.routes import Relay
            from reprofarm.environment.relay.sources import Sources
            from reprofarm.environment.venvs import session as host_workshop

            relay = Relay(Sources(self._pool.wheels), is_granted=self._has_network)
            with host_workshop.open_uv(self._sandbox, python, relay, self._progress) as uv:
                with suppress(OSError, BadInput):  # the setup's own environment need not exist, nor its lock
                    own = read_lock(lock_path(scenario, setup)) or Lock()
                    uv.installed = Layer(digest(self._content(python, own, setup.pins))).inventory
                yield uv

        inventory = self._with_packages(python, Lock(), (), stack).inventory
        return GuestLocker(base, inventory, open_uv, self._pool.wheels, self._progress)

    def _with_packages(self, python: Python, lock: Lock, pins: Sequence[str], stack: Stack) -> Layer:
        content = self._content(python, lock, pins)
        return stack.once(content, lambda layer: self._layering.packages(layer, python, lock, pins, stack))

    def _content(self, python: Python, lock: Lock, pins: Sequence[str]) -> object:
        """What names the layer of these packages."""
        return [python, self._sandbox.is_confined, lock.to_install, [pin for pin in pins if "@" in pin]]

    def _with_steps(
        self, python: Python, parent: Layer | None, basis: object, scenario: Scenario, setup: Setup, stack: Stack
    ) -> Layer | None:
        if not setup.build:
            return None
        folder = scenario.folder
        entries = own_entries(folder)

        def build(layer: Layer) -> Inventory:
            return self._layering.steps(Interpreter(self._sandbox, python, layer), parent, setup.build, folder, entries)

        content = [basis, self._sandbox.settings, setup.build, folder_digest(folder, entries), self._has_network]
        return stack.once(content, build)

    def _with_patches(
        self, python: Python, parent: Layer, diffs: Sequence[dict[str, object]], stack: Stack
    ) -> tuple[Layer, list[str]]:
        if not diffs:
            return parent, []
        from reprofarm.environment.patches import skipped_notes

        def build(layer: Layer) -> Inventory:
            return self._layering.patches(Interpreter(self._sandbox, python, layer), parent, diffs)

        layer = stack.once([parent.key, diffs], build)
        return layer, skipped_notes((layer.folder / "skipped").read_text("utf-8"))

    @cached_property
    def _layering(self) -> "Layering":
        """Imported as a build starts, so that a run whose environment exists does not pay for it."""
        from reprofarm.environment.venvs.layering import Layering

        return Layering(self._sandbox, self._pool, self._progress, has_network=self._has_network)


def needs_image(base: BaseImage) -> str:
    return (
        f"has no container for the {'vendor ' * bool(base.vendor)}image {base.name} (use a Docker runner; or, on a "
        "machine that has that software, name its interpreter as the runner's `python` in pool.yaml)"
    )


def _parsed(patches: Sequence[str]) -> list[dict[str, object]]:
    """At once, so that a damaged patch is refused before a long build."""
    if not patches:
        return []
    from reprofarm.environment.patches import parse_patches

    return parse_patches(patches)


def _environment(
    name: str, origin: str, made: Interpreter, has: Inventory, lock: Lock, stack: Stack, notes: tuple[str, ...]
) -> Environment:
    built = bool(stack.built)
    return Environment(name, origin, made.executable, has.python_version, has.versions, lock, built=built, notes=notes)


@contextmanager
def host_faults(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FarmFault(f"failed while {doing}: {error}") from None
