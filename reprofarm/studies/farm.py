"""A workspace with its pool and its results: what every study starts from."""

import os
import threading
from functools import cached_property

from reprofarm.containers.presence import why_no_engine
from reprofarm.errors import BadInput
from reprofarm.progress import Progress
from reprofarm.runners.base import Runner
from reprofarm.runners.registry import make_runner
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.workspace import Workspace
from reprofarm.store.results import Results

# Without a pool file, both can be named.
_DOCKER, _PROCESS = RunnerConfig("local"), RunnerConfig("process", "process")


class Farm:
    def __init__(self, workspace: Workspace | None = None, progress: Progress | None = None) -> None:
        self.workspace = workspace or Workspace.find()
        self.progress = progress or Progress()
        self.results = Results(self.workspace.results)
        self.cancelled = threading.Event()
        self._runners: dict[str, Runner] = {}
        self._making = threading.Lock()

    @cached_property
    def pool(self) -> Pool:
        return self.workspace.pool()

    def runners(self, name: str | None = None) -> list[Runner]:
        """The named runner, or all in the pool's order."""
        with self._making:
            return [self._runner(config) for config in (self._unnamed if name is None else self._named(name))]

    @cached_property
    def _has_pool_file(self) -> bool:
        files = (self.workspace.root / name for name in ("pool.yaml", "pool.yml"))
        return bool(os.environ.get("REPROFARM_POOL")) or any(map(os.path.lexists, files))

    @cached_property
    def _unnamed(self) -> tuple[RunnerConfig, ...]:
        if self.pool.runners != (_DOCKER,) or self._has_pool_file or not (why := why_no_engine()):
            return self.pool.runners
        self.progress.note(f"Using the process runner, as {why} and there is no pool file.")
        return (_PROCESS,)

    def _named(self, name: str) -> tuple[RunnerConfig]:
        known = {config.name: config for config in self.pool.runners}
        known = known if self._has_pool_file else {_PROCESS.name: _PROCESS, **known}
        if name not in known:
            raise BadInput(f"the pool has no runner {quoted(name)}; {suggestion(name, known)}")
        return (known[name],)

    def _runner(self, config: RunnerConfig) -> Runner:
        if config.name not in self._runners:
            self._runners[config.name] = make_runner(config, self.pool, self.workspace.images, self.progress)
        return self._runners[config.name]
