"""The layer of locked packages, built on the nearest image that exists."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

from msgspec.structs import replace

from reprofarm.containers.background import in_background
from reprofarm.containers.client import Image
from reprofarm.environment.images.labels import ROOT, STEP
from reprofarm.environment.images.layers import Layers
from reprofarm.environment.images.parents import (
    Contents,
    Plan,
    Start,
    contents_of,
    labels_for,
    lacking,
    nearest_first,
    starts_among,
)
from reprofarm.environment.inventory import remember_inventory, remembered_outline
from reprofarm.environment.locks.lock import Lock
from reprofarm.environment.usage import ImageLocks
from reprofarm.errors import FarmFault
from reprofarm.files import digest, named_lock
from reprofarm.scenario.pins import pin_name

if TYPE_CHECKING:
    from reprofarm.environment.uv import Uv


class PackageLayer:
    """Keeps one container open, so that resolving and installing can share it. Close it."""

    def __init__(self, layers: Layers, root: Image) -> None:
        self._layers, self._root, self._base = layers, root, layers.inventory(root).packages
        self._cleanup = ExitStack()
        self._opened: tuple[Start, Uv] | None = None

    def close(self) -> None:
        """Does not wait for the container to go."""
        if self._opened:
            in_background(self._cleanup.pop_all().close)
        self._opened = None
        self._cleanup.close()

    @contextmanager
    def resolver(self, earlier: Callable[[], Lock | None], pins: Sequence[str]) -> Iterator["Uv"]:
        """uv, on the image that the answer will most likely be built on: the nearest to the `earlier` lock."""
        if self._opened:
            yield self._opened[1]
        else:
            yield next(filter(None, map(self._open, self._starts(contents_of(earlier() or Lock(), pins)))))

    def build(self, lock: Lock, pins: Sequence[str]) -> Image:
        content = ["packages", lock.to_install, [pin for pin in pins if "@" in pin]]
        if not lock.to_install:
            return self._root
        return self._layers.once(self._root, content, lambda tag: self._build(tag, lock, pins))

    def _build(self, tag: str, lock: Lock, pins: Sequence[str]) -> Image:
        from reprofarm.environment.images.package_code import has_run_other_sources

        if self._opened and has_run_other_sources(self._opened[1].relay, lock):
            self.close()
        wanted = contents_of(lock, pins)
        with ExitStack() as turn:
            if len(starts := self._starts(wanted)) == 1 and len(wanted) > 1:
                # Of the points that a search starts at once, one builds from nothing and the others on that.
                turn.enter_context(named_lock(digest(self._root["Id"], sorted(map(pin_name, pins)))))
                if len(starts := self._starts(wanted)) > 1:
                    turn.close()
            # What rules out the nearest start mostly rules out its kin, so only one is tried.
            for start in (*starts[:-1][:1], starts[-1]):
                if image := self._build_on(start, tag, lock, pins):
                    return image
        raise FarmFault("the base image went away during the build; try again")

    def _starts(self, wanted: Contents) -> list[Start]:
        labels = [f"{ROOT}={self._root['Id']}", f"{STEP}=packages"]
        images = self._layers.engine.api.images(filters={"label": labels}) if wanted else []
        return nearest_first(starts_among(images), wanted, self._base, self._opened and self._opened[0])

    def _open(self, start: Start) -> "Uv | None":
        """None if the image has just been removed."""
        if self._opened and self._opened[0] == start:
            return self._opened[1]
        self.close()
        image: Image | None = self._root
        if start.tag:
            holds = ImageLocks()
            holds.take(start.tag)
            self._cleanup.callback(holds.release)
            image = self._layers.engine.image(start.tag)
        if image is None:
            return None
        self._opened = start, self._cleanup.enter_context(self._layers.uv(image))
        return self._opened[1]

    def _build_on(self, start: Start, tag: str, lock: Lock, pins: Sequence[str]) -> Image | None:
        from reprofarm.environment.images.package_code import packages_with_code
        from reprofarm.environment.installation import change_packages

        if (uv := self._open(start)) is None:
            return None
        wanted, parent = contents_of(lock, pins), uv.workshop.parent
        going, coming = lacking(start.contents, wanted), lacking(wanted, start.contents)
        # Taken while a container stands on the root anyway, so that the first change need not start one.
        outline = remembered_outline(self._root, lambda: self._take_outline(None if start.tag else uv))
        changed = change_packages(uv, Plan(going, coming, list(wanted), list(self._base), outline), lock, pins)
        if changed is None:
            return None
        before = self._layers.inventory(parent)
        packages = {name: package for name, package in before.packages.items() if name not in going} | changed.packages
        with_code = packages_with_code(uv.relay, {name: lock.packages[name] for name in coming})
        with self._layers.progress.step("Saving the image"):
            image = uv.workshop.save(tag, labels_for(wanted, start, parent, self._root, with_code), changed.layer)
        remember_inventory(image, replace(before, packages=dict(sorted(packages.items()))))
        return image

    def _take_outline(self, on_root: "Uv | None") -> list[str]:
        python = self._layers.inventory(self._root).python
        with nullcontext(on_root.workshop) if on_root else self._layers.workshop(self._root) as workshop:
            return list(workshop.ask(python, "take_outline", doing="listing the image's files")[0])
