"""What `gc` does to fetched models and kernel caches. Both are dear to make again, so what was used lately stays."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from reprofarm.containers.client import LABEL, DockerEngine
from reprofarm.environment.assets.cache import models_folder
from reprofarm.environment.assets.listing import is_commit
from reprofarm.environment.images.prune import Trimmed
from reprofarm.environment.usage import last_used
from reprofarm.files import cache_folder

RESTING_SECONDS = 7 * 24 * 3600
_HUBS = ("hf", "modelscope")


class _Kept(NamedTuple):
    name: str
    size: int
    last_used: float
    remove: Callable[[], bool]


def trim_models(budget: int, preview: bool, last_run: Callable[[str], float]) -> Trimmed:
    """Only folders that are named for a commit: the user may keep their own beside them.

    `last_run` gives the time of the last stored run on a commit, for disks that do not record reads.
    """
    root = models_folder()
    folders = [folder for hub in _HUBS for folder in (root / hub).glob("*/*") if is_commit(_commit_of(folder))]
    models = [_folder(folder, str(folder.relative_to(root))) for folder in folders if _is_plain_folder(folder)]
    if sum(model.size for model in models) > budget:
        models = [each._replace(last_used=max(each.last_used, last_run(Path(each.name).name))) for each in models]
    return _trim(models, budget, preview)


def trim_cache_folders(budget: int, preview: bool) -> Trimmed:
    """Those of the process runner."""
    folders = filter(_is_plain_folder, (cache_folder("") / "process" / "caches").glob("*"))
    return _trim([_folder(folder, folder.name) for folder in folders], budget, preview)


def trim_cache_volumes(
    engine: DockerEngine, in_scope: Callable[[str], bool], budget: int, preview: bool, last_run: Callable[[str], float]
) -> Trimmed:
    """An engine does not record a volume's use. Where no run of this user's has, its scenario's `last_run` counts."""
    listed = engine.api.volumes({"label": f"{LABEL}=cache"})["Volumes"] or ()
    names = {volume["Name"] for volume in listed if in_scope(_scenario_of(volume))}
    # Measuring walks all that the engine holds, so it is not asked for without need.
    volumes = [volume for volume in engine.api.df()["Volumes"] or () if volume["Name"] in names] if names else []
    made = {volume["Name"]: datetime.fromisoformat(volume["CreatedAt"]).timestamp() for volume in listed}
    is_over = sum(volume["UsageData"]["Size"] for volume in volumes) > budget

    def kept(volume: dict[str, Any]) -> _Kept:
        name, usage = volume["Name"], volume["UsageData"]
        if usage["RefCount"] or not is_over:
            used = time.time()
        else:
            used = max(made[name], last_used(name) or last_run(_scenario_of(volume)))
        return _Kept(name, max(0, usage["Size"]), used, partial(_remove_volume, engine, name))

    return _trim(list(map(kept, volumes)), budget, preview)


def _trim(things: Sequence[_Kept], budget: int, preview: bool) -> Trimmed:
    size, freed, removed = sum(thing.size for thing in things), 0, []
    for thing in sorted(things, key=lambda thing: (thing.last_used, thing.name)):
        has_rested = time.time() - thing.last_used > RESTING_SECONDS
        if size - freed > budget and has_rested and (preview or thing.remove()):
            freed += thing.size
            removed.append(thing.name)
    return Trimmed(size, freed, len(removed), tuple(removed))


def _scenario_of(volume: dict[str, Any]) -> str:
    return str((volume["Labels"] or {}).get(f"{LABEL}.scenario", ""))


def _commit_of(folder: Path) -> str:
    """Also of a download that was never finished, and of a removal that was cut short."""
    return folder.name.removeprefix(".").removesuffix(".partial").removesuffix(".removed")


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _folder(folder: Path, name: str) -> _Kept:
    files = list(_files(folder))
    used = max((max(file.st_atime, file.st_mtime) for file in files), default=time.time())
    return _Kept(name, sum(file.st_size for file in files), used, partial(_remove_folder, folder))


def _files(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                yield os.lstat(os.path.join(parent, name))


def _remove_folder(folder: Path) -> bool:
    """Under another name, so that no run meets half a model."""
    try:
        shutil.rmtree(folder.rename(folder.with_name(f".{_commit_of(folder)}.removed")))
    except OSError:
        return False
    return True


def _remove_volume(engine: DockerEngine, name: str) -> bool:
    from docker.errors import APIError

    try:
        engine.api.remove_volume(name)
    except APIError:  # a run has just taken it
        return False
    return True
