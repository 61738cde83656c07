"""Gets an image from the pool's builder to an SSH host: once, and without the layers that the host has."""

import hashlib
import io
import re
import tarfile
import tempfile
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any

from reprofarm.containers.client import DockerEngine, Image, engine_faults
from reprofarm.environment.images.bases import may_pull
from reprofarm.environment.images.labels import LAYERS
from reprofarm.environment.images.prune import all_images
from reprofarm.environment.usage import ImageLocks
from reprofarm.errors import FarmFault
from reprofarm.files import cache_folder, digest, human_size, named_lock
from reprofarm.progress import Progress
from reprofarm.runners.shipping import push_by_digest

_CHUNK_BYTES = 2**20


class Sender:
    def __init__(
        self, source: DockerEngine, target: DockerEngine, name: str, registry: str | None, progress: Progress
    ) -> None:
        self._source, self._target, self._name = source, target, name
        self._registry, self._progress = registry, progress
        self._holds: dict[str, ImageLocks] = {}

    def send(self, image: str) -> str:
        """Returns its id there, which differs between Docker's two image stores. Raises FarmFault."""
        version = f"sent-{digest(image)}"  # one of the farm's own tags, so that `gc` may take it
        tag = f"{LAYERS}:{version}"
        self._hold(tag)
        with engine_faults(f"sending the image to {self._name}"):
            if not (found := self._find(image, tag)):
                with named_lock(digest(self._target.host, tag)):
                    found = self._find(image, tag) or self._transfer(image, version)
        return str(found["Id"])

    def _hold(self, tag: str) -> None:
        holds = ImageLocks()
        holds.take(tag)
        self._holds[tag] = holds

    def _find(self, image: str, tag: str) -> Image | None:
        return self._target.image(image) or self._target.image(tag)

    def _transfer(self, image: str, version: str) -> Image:
        registry = self._registry if may_pull() else None
        arrived = self._pull(image, registry) if registry else self._copy(image)
        self._target.api.tag(arrived, LAYERS, version)
        if registry:
            self._target.api.remove_image(arrived, noprune=True)  # a second name would keep it from `gc`
        return self._target.inspect(f"{LAYERS}:{version}")

    def _pull(self, image: str, registry: str) -> str:
        reference = push_by_digest(self._source, image, registry, self._progress)
        with self._progress.step(f"Pulling the image on {self._name}"), engine_faults(f"pulling on {self._name}"):
            for event in self._target.api.pull(reference, stream=True, decode=True):
                if "error" in event:
                    raise FarmFault(f"{self._name} could not pull {reference}: {event['error']}")
        return reference

    def _copy(self, image: str) -> str:
        from docker.errors import APIError

        with self._progress.step(f"Sending the image to {self._name}"):
            if known := _layers_not_needed(self._source.inspect(image), all_images(self._target)):
                try:
                    return self._load(_without(known, self._source.api.get_image(image)))
                except (APIError, _Refused):
                    pass  # containerd's store may want every layer
            return self._load(self._source.api.get_image(image))

    def _load(self, archive: Iterable[bytes]) -> str:
        events = list(self._target.api.load_image(self._counted(archive), quiet=True))
        said = " ".join(event.get("error") or event.get("stream", "") for event in events).strip()
        if not (loaded := re.search(r"Loaded image(?: ID)?: (\S+)", said)) or any("error" in each for each in events):
            raise _Refused(f"{self._name} did not take the image: {said}")
        return loaded[1]

    def _counted(self, archive: Iterable[bytes]) -> Iterator[bytes]:
        sent = 0
        for chunk in filter(None, archive):
            sent += len(chunk)
            self._progress.detail(f"{human_size(sent)} sent")
            yield chunk


class _Refused(FarmFault):
    pass


def _layers_not_needed(image: Image, others: Iterable[Image]) -> set[str]:
    """The engine knows a layer only together with all those below it."""
    layers = image["RootFS"]["Layers"]
    chains = [other["RootFS"].get("Layers") or [] for other in others]
    depth = max((n for n in range(1, len(layers) + 1) for chain in chains if chain[:n] == layers[:n]), default=0)
    return set(layers[:depth]) - set(layers[depth:])


def _without(layers: Collection[str], archive: Iterable[bytes]) -> Iterator[bytes]:
    """An older engine does not name a layer's file by its content, so each file is spooled and hashed."""
    try:
        with tarfile.open(fileobj=io.BufferedReader(_Joined(archive)), mode="r|", bufsize=2**16) as members:
            for member in members:
                yield from _member_unless(layers, member, members.extractfile(member) if member.isreg() else None)
    except tarfile.TarError as error:
        raise FarmFault(f"the builder did not hand over the whole image: {error}") from None
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member_unless(layers: Collection[str], member: tarfile.TarInfo, content: IO[bytes] | None) -> Iterator[bytes]:
    if member.name.removeprefix("blobs/").replace("/", ":") in layers:
        return
    with tempfile.SpooledTemporaryFile(_CHUNK_BYTES, dir=str(cache_folder("sending"))) as spool:
        hashed = hashlib.sha256()
        while content and (chunk := content.read(_CHUNK_BYTES)):
            hashed.update(chunk)
            spool.write(chunk)
        if f"sha256:{hashed.hexdigest()}" not in layers:
            spool.seek(0)
            yield member.tobuf()
            yield from iter(lambda: spool.read(_CHUNK_BYTES), b"")
            yield bytes(-member.size % tarfile.BLOCKSIZE)


class _Joined(io.RawIOBase):
    """Chunks as a file."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        part, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)
