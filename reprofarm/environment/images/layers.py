"""The layers above a base image. Each is named by its parent and its content, and built once."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from reprofarm.agent import WORKDIR
from reprofarm.containers.client import DockerEngine, Image
from reprofarm.environment.images.labels import LAYERS, layer_labels
from reprofarm.environment.inventory import Inventory, remember_inventory, remembered_inventory, take_inventory
from reprofarm.environment.usage import ImageLocks
from reprofarm.files import digest, named_lock
from reprofarm.progress import Progress
from reprofarm.scenario.folder import folder_archive, folder_digest, own_entries

if TYPE_CHECKING:
    from reprofarm.environment.images.session import ContainerSession
    from reprofarm.environment.relay.routes import Relay
    from reprofarm.environment.uv import Uv

# As in a run, `python` is the environment's, and the shell is bash where the image has it.
RUN_STEP = """
step=$1 python=$2 workdir=$3 shims=$4
if [ "$(command -v python)" != "$python" ]; then
    mkdir -p "$shims" && printf '#!/bin/sh\\nexec "%s" "$@"\\n' "$python" > "$shims/python" && chmod +x "$shims/python"
    export PATH="$shims:$PATH"
fi
cd "$workdir" && exec "$(command -v bash || echo /bin/sh)" -e -c "$step"
"""
# They would only make the image larger.
NO_INSTALLER_CACHES = {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "UV_NO_CACHE": "1"}


class Layers:
    """What builds need is imported as they start, so that a run whose image exists does not pay for it."""

    def __init__(
        self, engine: DockerEngine, pool_wheels: Sequence[str], progress: Progress, *, has_network: bool = False
    ) -> None:
        self.engine, self.progress, self._pool_wheels = engine, progress, pool_wheels
        self._has_network = has_network
        self.built: dict[str, Image] = {}  # the images that were made here, by tag
        self.holds = ImageLocks()

    def inventory(self, image: Image) -> Inventory:
        if known := remembered_inventory(image):
            return known
        with self.workshop(image) as workshop:
            return remember_inventory(image, take_inventory(workshop))

    def with_apt(self, parent: Image, packages: Sequence[str]) -> Image:
        def build(tag: str) -> Image:
            from reprofarm.environment.images.apt import install_apt

            title = f"Installing {', '.join(packages)} with apt"
            with self.progress.step(title), self._online_workshop(parent) as workshop:
                install_apt(workshop, packages)
                return self.keep(workshop, tag, "apt")

        return self.once(parent, ["apt", sorted(packages)], build) if packages else parent

    def with_build_steps(self, parent: Image, steps: Sequence[str], folder: Path) -> Image:
        """The steps see the scenario's files, so a change to one of those runs them again."""
        if not steps:
            return parent
        entries = own_entries(folder)

        def build(tag: str) -> Image:
            with self._online_workshop(parent) as workshop:
                workshop.put_archive(folder_archive(folder, entries, WORKDIR.lstrip("/")), "/")
                for step in steps:
                    self._run_step(workshop, step, self.inventory(parent).python)
                workshop.run(["chmod", "-R", "a+rwX", WORKDIR])
                with self.progress.step("Saving the image"):
                    return self.keep(workshop, tag, "build")

        return self.once(parent, ["build", steps, folder_digest(folder, entries), self._has_network], build)

    def _run_step(self, workshop: "ContainerSession", step: str, python: str) -> None:
        from reprofarm.environment.images.session import SCRATCH

        title = step.strip().partition("\n")[0][:80]
        with self.progress.step(f"Running `{title}`"):
            command = ["/bin/sh", "-c", RUN_STEP, "sh", step, python, WORKDIR, f"{SCRATCH}/bin"]
            workshop.run(command, NO_INSTALLER_CACHES).require(f"the build step `{title}` failed")

    def once(self, parent: Image, content: object, build: Callable[[str], Image]) -> Image:
        tag = f"{LAYERS}:{digest(parent['Id'], content)}"
        self.holds.take(tag)
        if image := self.engine.image(tag):
            return image
        with named_lock(digest(self.engine.host, tag)):
            if (image := self.engine.image(tag)) is None:
                image = build(tag)
                self.built[tag] = image
            return image

    def keep(self, workshop: "ContainerSession", tag: str, step: str) -> Image:
        inventory = take_inventory(workshop)
        image = workshop.commit(tag, layer_labels(step, workshop.parent))
        remember_inventory(image, inventory)
        return image

    def workshop(self, parent: Image) -> AbstractContextManager["ContainerSession"]:
        """A container that reaches nothing."""
        from reprofarm.environment.host_settings import HostSettings
        from reprofarm.environment.images.session import open_workshop

        return open_workshop(self.engine, parent, HostSettings(), self.progress)

    def uv(self, parent: Image) -> AbstractContextManager["Uv"]:
        from reprofarm.environment.uv import open_uv

        relay = self._new_relay(self._pool_wheels)
        return open_uv(self.engine, parent, self.inventory(parent).python, relay, self.progress)

    def _online_workshop(self, parent: Image) -> AbstractContextManager["ContainerSession"]:
        from reprofarm.environment.images.bases import image_with_python
        from reprofarm.environment.images.online import open_workshop_behind_gateway

        spare = partial(image_with_python, self.engine, self.progress)
        return open_workshop_behind_gateway(self.engine, parent, spare, self._new_relay(()), self.progress)

    def _new_relay(self, pool_wheels: Sequence[str]) -> "Relay":
        from reprofarm.environment.relay.routes import Relay
        from reprofarm.environment.relay.sources import Sources

        return Relay(Sources(pool_wheels), is_granted=self._has_network)
