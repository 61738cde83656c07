"""What the farm keeps for builds, and how it is brought within a budget: images, uv's volume and the downloads."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime

from reprofarm.containers.client import LABEL, DockerEngine, Image
from reprofarm.environment.images.labels import labels_of, own_tags
from reprofarm.environment.images.temporary import remove_image
from reprofarm.environment.relay.downloads import downloads_folder
from reprofarm.environment.usage import claimed, last_used
from reprofarm.value import Value

_ABANDONED_SECONDS = 3600


class Trimmed(Value, frozen=True):
    size: int = 0  # before, in bytes
    freed: int = 0
    count: int = 0
    removed: tuple[str, ...] = ()  # where they have names
    is_busy: bool = False


def all_images(engine: DockerEngine) -> list[Image]:
    return list(filter(None, map(engine.image, engine.api.images(quiet=True))))


def is_farm_image(image: Image) -> bool:
    """Labels alone do not tell, since a user's image inherits them. One that the user also named is theirs."""
    return LABEL in labels_of(image) and bool(own_tags(image)) and own_tags(image) == image["RepoTags"]


def trim_images(
    engine: DockerEngine, images: Sequence[Image], in_scope: Callable[[Image], bool], budget: int, preview: bool
) -> Trimmed:
    """The least recently used go first, and none before the images that build on it."""
    ours = sorted((image for image in images if is_farm_image(image) and in_scope(image)), key=_last_use)
    sizes = {image["Id"]: _own_size(image, images) for image in ours}
    in_containers = {container["ImageID"] for container in engine.api.containers(all=True)}
    waiting, present = [image for image in ours if image["Id"] not in in_containers], list(images)
    size, freed, removed = sum(sizes.values()), 0, []
    while size - freed > budget:
        image = next((each for each in waiting if not any(_builds_on(other, each) for other in present)), None)
        if image is None:
            break
        waiting.remove(image)
        tags = own_tags(image)
        if all(map(_is_free, tags)) and (preview or all(remove_image(engine, tag, image) for tag in tags)):
            present.remove(image)
            freed += sizes[image["Id"]]
            removed.append(tags[0])
    return Trimmed(size, freed, len(removed), tuple(removed))


def _is_free(tag: str) -> bool:
    with claimed(tag) as is_free:
        return is_free


def _last_use(image: Image) -> float:
    return max(datetime.fromisoformat(image["Created"]).timestamp(), *map(last_used, own_tags(image)))


def _builds_on(upper: Image, lower: Image) -> bool:
    above, below = (image["RootFS"].get("Layers") or [] for image in (upper, lower))
    return above[: len(below)] == below and (len(above), upper["Created"]) > (len(below), lower["Created"])


def _own_size(image: Image, images: Sequence[Image]) -> int:
    """Without the layers that it shares with an image below it."""
    return max(
        0, int(image["Size"]) - max((int(each["Size"]) for each in images if _builds_on(image, each)), default=0)
    )


def trim_wheels(engine: DockerEngine, volume: str, budget: int, preview: bool) -> Trimmed:
    """The engine's volume with uv goes whole. Trimming inside it would give an image's code a way to write there."""
    if not any(each["Name"] == volume for each in engine.api.volumes({"label": LABEL})["Volumes"] or ()):
        return Trimmed()
    usage = next(each["UsageData"] for each in engine.api.df()["Volumes"] if each["Name"] == volume)
    if usage["Size"] <= budget or usage["RefCount"]:
        return Trimmed(usage["Size"], is_busy=usage["Size"] > budget)
    if not preview:
        engine.api.remove_volume(volume)
    return Trimmed(usage["Size"], usage["Size"], 1, (volume,))


def trim_downloads(budget: int, preview: bool) -> Trimmed:
    """The least recently used go first. A build that is reading a file keeps it open, and is not disturbed."""
    files = []
    for path in downloads_folder().iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            is_under_way = path.name.startswith(".") and time.time() - status.st_mtime < _ABANDONED_SECONDS
            if not is_under_way:
                files.append((status.st_mtime, status.st_size, path))
    size = sum(length for _, length, _ in files)
    freed = count = 0
    for _, length, path in sorted(files):
        if size - freed <= budget:
            break
        if not preview:
            path.unlink(missing_ok=True)
        freed += length
        count += 1
    return Trimmed(size, freed, count)
