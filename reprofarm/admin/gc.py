"""Keeps images, wheels, models, kernel caches and results within their budgets."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from reprofarm.admin.gc_caches import trim_cache_folders, trim_cache_volumes, trim_models
from reprofarm.containers.client import LABEL, DockerEngine, Image, engine_faults
from reprofarm.environment.images.prune import Trimmed, all_images, trim_downloads, trim_images, trim_wheels
from reprofarm.environment.uv import CACHE_VOLUME
from reprofarm.environment.venvs.prune import trim_venvs, trim_wheel_caches
from reprofarm.errors import FarmFault
from reprofarm.runners.docker.runner import DockerRunner
from reprofarm.store.results import RESULT_NAME, Results
from reprofarm.store.run_index import index_runs
from reprofarm.studies.farm import Farm
from reprofarm.value import Value

GIB = 2**30
STALE_SECONDS = 24 * 3600  # a run may wait for a card, or stay silent, for hours


class Budgets(Value, frozen=True):
    """In bytes. Those of images, wheels and caches hold for each engine."""

    images: int = 100 * GIB
    wheels: int = 30 * GIB
    results: int = 5 * GIB
    models: int = 2048 * GIB
    caches: int = 50 * GIB


class Scope(NamedTuple):
    """Which of the farm's things are looked at."""

    has_image: Callable[[Image], bool] = lambda _: True
    wheel_volume: str = CACHE_VOLUME
    has_caches_of: Callable[[str], bool] = lambda _: True  # by scenario
    has_venvs: bool = True  # the process runner's, and its wheels


class Store(Value, frozen=True):
    kind: str  # images, venvs, wheels, caches, models, results or drafts
    runner: str | None
    budget: int
    size: int  # before
    freed: int
    count: int
    removed: tuple[str, ...]
    is_busy: bool


class GcResult(Value, frozen=True):
    preview: bool
    freed: int
    stores: tuple[Store, ...]
    problems: tuple[str, ...]


class _LastRuns:
    """When a stored run last used something, or 0. The results are read only once something is over its budget."""

    def __init__(self, results: Results) -> None:
        self._results = results

    def of(self, scenario_or_commit: str) -> float:
        return self._times.get(scenario_or_commit, 0)

    @cached_property
    def _times(self) -> dict[str, float]:
        runs = index_runs(self._results).runs
        return {used: run.started.timestamp() for run in runs for used in (run.scenario, *run.revisions)}


def gc(
    farm: Farm, budgets: Budgets, *, preview: bool = False, runner: str | None = None, scope: Scope | None = None
) -> GcResult:
    """An engine that fails is reported, and the rest is still done."""
    stores: list[Store] = []
    problems, running, last_runs = [], set(), _LastRuns(farm.results)
    chosen, scope = farm.runners(runner), scope or Scope()
    runners = {each.engine.host: each for each in reversed(chosen) if isinstance(each, DockerRunner)}
    for each in reversed(runners.values()):
        try:
            with farm.progress.step(f"Measuring {each.config.name}"), engine_faults("collecting"):
                running |= _running_scenarios(each.engine)
                stores += _in_engine(each, budgets, scope, preview, last_runs)
        except FarmFault as fault:
            problems.append(f"{each.config.name}: {fault}")
    if scope.has_venvs and (runner is None or chosen[0].config.engine == "process"):
        stores += _of_process_runners(budgets, preview)
    stores += _on_this_machine(budgets, preview, last_runs)
    root = farm.results.root
    results = [root / run for run in farm.results.ids() if (root / run / RESULT_NAME).is_file()]
    stores.append(_store("results", None, budgets.results, _trim_folders(results, budgets.results, preview)))
    stores.append(_store("drafts", None, 0, _trim_folders(_stale_drafts(root, running), -1, preview)))
    return GcResult(preview, sum(store.freed for store in stores), tuple(stores), tuple(problems))


def _in_engine(
    runner: DockerRunner, budgets: Budgets, scope: Scope, preview: bool, last_runs: _LastRuns
) -> Iterator[Store]:
    engine, name, images = runner.engine, runner.config.name, all_images(runner.engine)
    wheels = trim_wheels(engine, scope.wheel_volume, budgets.wheels, preview)
    yield _store("images", name, budgets.images, trim_images(engine, images, scope.has_image, budgets.images, preview))
    yield _store("wheels", name, budgets.wheels, wheels)
    if (caches := trim_cache_volumes(engine, scope.has_caches_of, budgets.caches, preview, last_runs.of)).size:
        yield _store("caches", name, budgets.caches, caches)


def _of_process_runners(budgets: Budgets, preview: bool) -> Iterator[Store]:
    if (venvs := trim_venvs(budgets.images, preview)).size:
        yield _store("venvs", None, budgets.images, venvs)
    if (wheels := trim_wheel_caches(budgets.wheels, preview)).size:
        yield _store("wheels", None, budgets.wheels, wheels)


def _on_this_machine(budgets: Budgets, preview: bool, last_runs: _LastRuns) -> Iterator[Store]:
    if (downloads := trim_downloads(budgets.wheels, preview)).size:
        yield _store("wheels", None, budgets.wheels, downloads)
    if (caches := trim_cache_folders(budgets.caches, preview)).size:
        yield _store("caches", None, budgets.caches, caches)
    if (models := trim_models(budgets.models, preview, last_runs.of)).size:
        yield _store("models", None, budgets.models, models)


def _store(kind: str, runner: str | None, budget: int, trimmed: Trimmed) -> Store:
    return Store(kind, runner, budget, trimmed.size, trimmed.freed, trimmed.count, trimmed.removed, trimmed.is_busy)


def _running_scenarios(engine: DockerEngine) -> set[str]:
    label = f"{LABEL}.scenario"
    return {container["Labels"][label] for container in engine.api.containers(filters={"label": label})}


def _stale_drafts(root: Path, running: set[str]) -> list[Path]:
    """What a farm that was killed left of its runs."""
    drafts = [draft for draft in root.glob(".[0-9]*.draft") if not any(f"-{name}-" in draft.name for name in running)]
    return [each for each in drafts if all(time.time() - s.st_mtime > STALE_SECONDS for s in _statuses(each))]


def _trim_folders(oldest_first: list[Path], budget: int, preview: bool) -> Trimmed:
    """A link is the user's own arrangement, and stays."""
    sizes = {each: sum(status.st_size for status in _statuses(each)) for each in oldest_first if not each.is_symlink()}
    size, freed, removed = sum(sizes.values()), 0, []
    for folder in sizes:
        if size - freed > budget and (preview or _remove(folder)):
            freed += sizes[folder]
            removed.append(folder.name)
    return Trimmed(size, freed, len(removed), tuple(removed))


def _remove(folder: Path) -> bool:
    """By way of a draft, so that no reader meets half a result."""
    try:
        shutil.rmtree(folder if folder.suffix == ".draft" else folder.rename(folder.with_name(f".{folder.name}.draft")))
    except OSError:
        return False
    return True


def _statuses(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in (".", *names):
            with suppress(OSError):
                yield os.lstat(os.path.join(parent, name))
