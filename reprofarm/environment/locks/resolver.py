"""Which lock a run uses: the one beside the scenario, a remembered one for a change, or a new resolution."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from reprofarm.environment.catalogue import BaseImage
from reprofarm.environment.inventory import Inventory
from reprofarm.environment.locks.cache import Resolution, forget_changes, recall, remember
from reprofarm.environment.locks.lock import Lock, Locked, read_lock, write_lock
from reprofarm.errors import FarmFault, IndexFault
from reprofarm.files import digest, named_lock
from reprofarm.progress import Progress
from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.schema import Scenario, Setup
from reprofarm.value import Value

if TYPE_CHECKING:
    from reprofarm.environment.locks.resolution import Request
    from reprofarm.environment.relay.sources import Sources
    from reprofarm.environment.uv import Uv

_EXACT_OR_ADDRESSED = re.compile(r"[^;@]*@|[^;]*(?<![!<>~=])===?\s*[^\s,;*]+\s*($|[,;)])")


def is_range(pin: str) -> bool:
    """Whether a new release can come to meet the pin, as it can a bare name."""
    return not _EXACT_OR_ADDRESSED.match(pin)


class ChangedSetup(Value, frozen=True):
    path: Path  # of the setup's own lock
    before: Setup
    after: Setup
    lock: Lock | None  # the setup's own
    pins: tuple[str, ...] = ()  # those that the change itself names

    @property
    def names(self) -> frozenset[str]:
        return frozenset(map(pin_name, self.pins))

    @property
    def ranges(self) -> list[str]:
        return [pin for pin in self.pins if is_range(pin)]

    def brought(self, lock: Lock) -> dict[str, Locked]:
        """The packages of `lock` that the change names, or that differ from the setup's own."""
        own = self.lock.packages if self.lock else {}
        return {name: each for name, each in lock.packages.items() if name in self.names or own.get(name) != each}


def lock_path(scenario: Scenario, setup: Setup) -> Path:
    return scenario.folder / f"{setup.name}.lock"


class Locker:
    """Locks setups for one base image. What a result should warn of collects in `notes`."""

    def __init__(
        self,
        base: BaseImage,
        inventory: Inventory,
        open_uv: Callable[[], AbstractContextManager["Uv"]],
        pool_wheels: Sequence[str],
        progress: Progress,
    ) -> None:
        self._base, self._inventory, self._open_uv, self._progress = base, inventory, open_uv, progress
        self._pool_wheels = pool_wheels
        self.notes: list[str] = []

    def lock_only(self, setup: Setup, path: Path, *, fresh: bool, must_write: bool) -> Lock:
        """Like `for_setup`, where no build follows that could show the notes."""
        lock = self.for_setup(setup, path, fresh=fresh, must_write=must_write)
        if fresh:
            forget_changes(path)
        else:
            self.warn_of_rebuilt(lock.to_install, setup.pins)
        for note in self.notes:
            self._progress.note(note)
        return lock

    def for_setup(self, setup: Setup, path: Path, *, fresh: bool = False, must_write: bool = False) -> Lock:
        """The lock at `path`, written if it is missing or out of date."""
        if not fresh and (lock := read_lock(path)) and self._is_current(lock, setup):
            return lock
        with named_lock(digest(str(path))):
            earlier = None if fresh else read_lock(path)
            if earlier and self._is_current(earlier, setup):
                return earlier
            lock = self._resolve(setup, earlier, setup.snapshot).lock
            lock = replace(lock, assets=earlier.assets) if earlier else lock
            self._write(path, lock, must_write)
            return lock

    def for_change(self, change: ChangedSetup) -> Lock:
        """What the change does not force stays as locked. The answer serves for as long as its sources stand."""
        own, changed = change.lock, change.after
        is_settled = own and not change.ranges and not any(each.may_be_rebuilt for each in change.brought(own).values())
        if own and is_settled and self._is_current(own, changed):
            return own
        has_new_date = changed.as_of != change.before.as_of
        key = digest(self._inputs(changed), own, has_new_date, sorted(change.pins))
        last = recall(change.path, key)
        if last and not self._is_current(last.lock, changed):
            last = None
        try:
            if last is None or not self._still_stands(last, change):
                last = self._resolve(changed, own, {} if has_new_date else changed.snapshot, change)
                remember(change.path, key, last)
        except IndexFault as fault:
            if last is None:
                raise
            cause = str(fault).partition("\n")[0].rstrip(".")
            self.notes.append(
                f"The change could not be resolved again, as an index or server failed ({cause}). "
                f"Its last resolution, of {last.day}, was used, and may be out of date."
            )
        self.notes += last.notes
        return last.lock

    def warn_of_rebuilt(self, packages: Mapping[str, Locked], pins: Sequence[str]) -> None:
        """A setup keeps the files that it was locked with, but not silently once their source has others."""
        for name, package in packages.items():
            if not package.may_be_rebuilt:
                continue
            from reprofarm.environment.locks.freshness import has_changed

            try:
                if has_changed(self._sources, name, package, pins):
                    self.notes.append(
                        f"The source of {name} {package.version} has changed since the setup was locked, and the "
                        "locked one was used. `lock NAME --fresh` takes the new one."
                    )
            except IndexFault as fault:
                self.notes.append(f"The source of {name} could not be checked ({fault}), so the locked one was used.")

    @cached_property
    def _sources(self) -> "Sources":
        from reprofarm.environment.relay.sources import Sources

        return Sources(self._pool_wheels)

    def _still_stands(self, last: Resolution, change: ChangedSetup) -> bool:
        """Raises IndexFault. For exact pins of an index's releases, nothing is asked."""
        brought = change.brought(last.lock)
        doubtful = {name: package for name, package in brought.items() if package.may_be_rebuilt}
        if not (doubtful or last.listings):
            return True
        from reprofarm.environment.locks.freshness import has_changed, listings_of

        asked = {name: listing.asks_the_index for name, listing in last.listings.items()}
        if listings_of(self._sources, last.lock, asked) != last.listings:
            return False
        pins = change.after.pins
        return all(has_changed(self._sources, name, package, pins) is False for name, package in doubtful.items())

    def _inputs(self, setup: Setup) -> str:
        python = self._inventory.python_version.rpartition(".")[0]
        builds = {name: version for name, version in self._inventory.versions.items() if "+" in version}
        return digest(setup.image, sorted(setup.pins), _basis(setup), python, self._inventory.platform, builds)

    def _is_current(self, lock: Lock, setup: Setup) -> bool:
        has = self._inventory.versions
        kept = all(has.get(name) == p.version for name, p in lock.packages.items() if p.origin == "image")
        return kept and lock.inputs == self._inputs(setup)

    def _resolve(
        self, setup: Setup, earlier: Lock | None, snapshot: dict[str, str], change: ChangedSetup | None = None
    ) -> Resolution:
        from reprofarm.environment.locks.resolution import Request, resolve
        from reprofarm.environment.locks.vendor_builds import vendor_builds

        found = Resolution(Lock())
        if setup.pins:
            locked = earlier.to_install if earlier and earlier.basis == _basis(setup) else {}
            preferred = snapshot | {name: package.version for name, package in locked.items()}
            builds = vendor_builds(self._inventory, self._base.stack, self._base.vendor is not None)
            request = Request(setup.pins, setup.as_of, preferred, setup.snapshot, self._inventory, builds, locked)
            if change:
                request = self._for_change(request, change)
            with self._progress.step("Resolving packages"), self._open_uv() as uv:
                found = Resolution(resolve(uv, request))
                if change:
                    found = self._with_listings(found.lock, change, uv.relay.sources, builds)
        lock = replace(found.lock, inputs=self._inputs(setup), basis=_basis(setup))
        return replace(found, lock=lock, day=f"{datetime.now(UTC):%Y-%m-%d}")

    def _for_change(self, request: "Request", change: ChangedSetup) -> "Request":
        """A change's ranges take the newest release. What it does not name stays, even if that was rebuilt since."""
        request = replace(request, newest=frozenset(map(pin_name, change.ranges)))
        own = change.lock
        if not (own and change.after.image == change.before.image and self._is_current(own, change.before)):
            return request
        kept = {name: each for name, each in own.packages.items() if each.may_be_rebuilt and name not in change.names}
        # A pin that moved `as_of` must be looked up, to move it again.
        untouched = frozenset() if own.moved_as_of else frozenset(map(pin_name, change.before.pins)) - change.names
        return replace(request, kept=kept, untouched=untouched)

    def _with_listings(
        self, lock: Lock, change: ChangedSetup, sources: "Sources", builds: Collection[str]
    ) -> Resolution:
        """Notes what the answer depends on. `sources` still holds the pages that the resolver was given."""
        from reprofarm.environment.locks.freshness import held_back_by_date, listings_of

        asked = {}
        for name, package in change.brought(lock).items():
            if package.origin == "pin":
                continue
            if change.ranges and name not in builds:
                asked[name] = True
            elif name in change.names and self._pool_wheels:
                asked[name] = False
        as_of = change.after.as_of
        notes = held_back_by_date(sources, change.ranges, lock, as_of) if as_of else []
        return Resolution(lock, listings=listings_of(sources, lock, asked), notes=tuple(notes))

    def _write(self, path: Path, lock: Lock, must_write: bool) -> None:
        try:
            write_lock(path, lock)
        except OSError as error:
            if must_write:
                raise FarmFault(f"{path} could not be written: {error.strerror}") from None
            self._progress.note(f"{path} could not be written ({error.strerror}), so each run will resolve again.")


class GuestLocker(Locker):
    """For a machine that only stands in for the image. Its own platform is no reason to rewrite a committed lock."""

    def for_setup(self, setup: Setup, path: Path, *, fresh: bool = False, must_write: bool = False) -> Lock:
        lock = None if fresh else read_lock(path)
        if lock and (self._is_current(lock, setup) or _meets(lock, setup)):
            return self.for_change(ChangedSetup(path, setup, setup, lock))
        return super().for_setup(setup, path, fresh=fresh, must_write=must_write)


def _meets(lock: Lock, setup: Setup) -> bool:
    from packaging.requirements import Requirement

    from reprofarm.environment.locks.vendor_builds import allows

    locked = {pin: lock.packages.get(pin_name(pin)) for pin in setup.pins}
    return lock.basis == _basis(setup) and all(
        has and allows(Requirement(pin), has.version) for pin, has in locked.items()
    )


def _basis(setup: Setup) -> str:
    return digest(setup.as_of, setup.snapshot)
