"""Gets a built image to a node's engine: through a shared folder, the pool's registry, or else the job's own input."""

import os
import re
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from reprofarm.containers.client import DockerEngine, engine_faults
from reprofarm.environment.images.bases import may_pull
from reprofarm.errors import FarmFault
from reprofarm.files import digest, human_size, named_lock
from reprofarm.progress import Progress
from reprofarm.runners.image_transfer import ImageSender, push_by_digest
from reprofarm.runners.slurm.allocation import Allocation


class NodeImages:
    """Delivers images from the builder's engine to the nodes of one runner."""

    def __init__(self, builder: DockerEngine, folder: str | None, registry: str | None, progress: Progress) -> None:
        self._builder = builder
        self._folder = folder
        self._registry = registry
        self._progress = progress
        # Both are by node and image.
        self._ids_on_nodes: dict[tuple[str, str], str] = {}
        self._delivery_locks: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def publish(self, image: str) -> None:
        """Puts an image where the nodes can fetch it. Call it before the job is queued, so that no card waits."""
        if self._folder:
            self._archive(image, self._folder)
        elif self._registry and may_pull():
            push_by_digest(self._builder, image, self._registry, self._progress)

    def deliver(self, image: str, allocation: Allocation) -> str:
        """Makes sure that a job's node has an image, and returns its id there.

        The id differs between Docker's two image stores.
        """
        node = allocation.node
        with self._delivery_locks[node, image]:
            id_on_node = self._ids_on_nodes.get((node, image), image)
            if allocation.engine.image(id_on_node):
                return id_on_node
            if not self._folder:
                return ImageSender(self._builder, allocation.engine, node, self._registry, self._progress).send(image)
            with self._progress.step(f"Loading the image on {node}"):
                id_on_node = _load_on_node(self._archive(image, self._folder), allocation)
            self._ids_on_nodes[node, image] = id_on_node
            return id_on_node

    def _archive(self, image: str, folder: str) -> Path:
        """Returns the image's archive in the shared folder, and writes it if it is not there."""
        file = Path(folder, f"{image.rpartition(':')[2]}.tar")
        with named_lock(digest("save", str(file))), engine_faults(f"saving the image in {file.parent}"):
            if not file.exists():
                with self._progress.step(f"Saving the image in {file.parent}"):
                    self._save(image, file)
        with suppress(OSError):  # the file may be another user's
            os.utime(file)  # its age tells the folder's owner which files are out of use
        return file

    def _save(self, image: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        partial_file = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
        try:
            with partial_file.open("wb") as archive:
                for chunk in self._builder.api.get_image(image):
                    archive.write(chunk)
                    self._progress.detail(human_size(archive.tell()))
            partial_file.replace(file)
        finally:
            partial_file.unlink(missing_ok=True)


def _load_on_node(file: Path, allocation: Allocation) -> str:
    """Has the node's engine load an archive from the shared folder, and returns the image's id."""
    try:
        reply = allocation.connection.load_image(str(file))
    except FarmFault as fault:
        hint = "every node must see `image_folder`"
        raise FarmFault(f"the image could not be loaded ({fault.reason})", hint=hint) from fault
    loaded = re.search(r"Loaded image ID: (sha256:[0-9a-f]{64})", reply)
    if not loaded:
        raise FarmFault(f"the image could not be loaded ({reply.strip()})", hint=f"if {file} is damaged, remove it")
    return loaded[1]
