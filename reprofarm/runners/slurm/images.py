"""How a built image reaches a node's engine: through a shared folder, the pool's registry, or else the job itself."""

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
from reprofarm.runners.sending import Sender
from reprofarm.runners.shipping import push_by_digest
from reprofarm.runners.slurm.allocation import Allocation


class Images:
    def __init__(self, builder: DockerEngine, folder: str | None, registry: str | None, progress: Progress) -> None:
        self._builder, self._folder, self._progress = builder, folder, progress
        self._registry = registry
        self._ids: dict[tuple[str, str], str] = {}  # by node and image
        self._arriving: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)

    def publish(self, image: str) -> None:
        """Before the job is queued, so that no card waits for it."""
        if self._folder:
            self._saved(image, self._folder)
        elif self._registry and may_pull():
            push_by_digest(self._builder, image, self._registry, self._progress)

    def bring(self, image: str, allocation: Allocation) -> str:
        """Returns its id on the node, which differs between Docker's two image stores."""
        engine, node = allocation.engine, allocation.node
        with self._arriving[node, image]:
            if engine.image(there := self._ids.get((node, image), image)):
                return there
            if not self._folder:
                return Sender(self._builder, engine, node, self._registry, self._progress).send(image)
            with self._progress.step(f"Loading the image on {node}"):
                self._ids[node, image] = _load(self._saved(image, self._folder), allocation)
            return self._ids[node, image]

    def _saved(self, image: str, folder: str) -> Path:
        file = Path(folder, f"{image.rpartition(':')[2]}.tar")
        with named_lock(digest("save", str(file))), engine_faults(f"saving the image in {file.parent}"):
            if not file.exists():
                with self._progress.step(f"Saving the image in {file.parent}"):
                    self._save(image, file)
        with suppress(OSError):  # another user's
            os.utime(file)  # its age tells the folder's owner what is no longer used
        return file

    def _save(self, image: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
        try:
            with draft.open("wb") as archive:
                for chunk in self._builder.api.get_image(image):
                    archive.write(chunk)
                    self._progress.detail(human_size(archive.tell()))
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def _load(file: Path, allocation: Allocation) -> str:
    try:
        said = allocation.link.ask("load_image", str(file))
    except FarmFault as fault:
        raise FarmFault(f"the image could not be loaded ({fault}); every node must see `image_folder`") from None
    if not (loaded := re.search(r"Loaded image ID: (sha256:[0-9a-f]{64})", said)):
        raise FarmFault(f"the image could not be loaded ({said.strip()}); if {file} is damaged, remove it")
    return loaded[1]
