"""Removes the images of a search's passing steps, so that a long search does not fill the disk."""

import threading
from collections.abc import Mapping
from contextlib import suppress

from reprofarm.containers.background import await_background
from reprofarm.containers.client import DockerEngine, Image, engine_faults
from reprofarm.environment.images.labels import PARENT, STEP, labels_of
from reprofarm.environment.images.parents import is_worth_keeping
from reprofarm.environment.inventory import forget
from reprofarm.environment.usage import ImageLocks, claimed
from reprofarm.errors import FarmFault


class Leftovers:
    """What one builder has handed out. Its images are held for as long as it lives, or until they are discarded."""

    def __init__(self, engine: DockerEngine) -> None:
        self._engine, self._guard = engine, threading.Lock()
        self._holds: dict[str, list[ImageLocks]] = {}
        self._built: dict[str, tuple[str, Image]] = {}  # id -> tag and image, lower layers first
        self._discarded: set[str] = set()

    def add(self, image: Image, built: Mapping[str, Image], holds: ImageLocks) -> None:
        with self._guard:
            self._holds.setdefault(image["Id"], []).append(holds)
            self._built |= {each["Id"]: (tag, each) for tag, each in built.items() if labels_of(each)[STEP] != "apt"}

    def discard(self, image: str) -> None:
        await_background()  # a build container may still stand on it
        with self._guard, suppress(FarmFault), engine_faults("removing an image"):
            if holds := self._holds.get(image):
                holds.pop().release()
            while image in self._built:
                self._discarded.add(image)
                labels = labels_of(self._built[image][1])
                image = "" if labels[STEP] == "packages" else labels[PARENT]
            self._sweep()

    def _sweep(self) -> None:
        """Tries the earlier ones again too, since what built on them may now be gone."""
        waiting = [pair for image, pair in reversed(self._built.items()) if image in self._discarded]
        # Without the latest build from nothing, the next step would be one too.
        spare = next((tag for tag, image in waiting if is_worth_keeping(image)), None)
        for tag, image in waiting:
            if tag != spare and not self._has_child(image) and remove_image(self._engine, tag, image):
                del self._built[image["Id"]]

    def _has_child(self, image: Image) -> bool:
        return bool(self._engine.api.images(quiet=True, filters={"label": f"{PARENT}={image['Id']}"}))


def remove_image(engine: DockerEngine, tag: str, image: Image) -> bool:
    """False if a farm or a container is using it."""
    from docker.errors import APIError, NotFound

    with claimed(tag) as is_free:
        if not is_free:
            return False
        try:
            engine.api.remove_image(tag)
        except NotFound:
            pass
        except APIError as error:
            if error.status_code == 409:
                return False
            raise
    forget(image)
    return True
