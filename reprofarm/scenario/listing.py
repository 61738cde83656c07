"""Loads many scenarios at once, through a cache. A bad one is reported, and stops no other."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from reprofarm.errors import BadInput
from reprofarm.files import cache_folder, digest, write_atomically
from reprofarm.redaction import remember
from reprofarm.scenario.loading import load_with_sources
from reprofarm.scenario.schema import Scenario
from reprofarm.scenario.secrets import secrets_of_setup
from reprofarm.scenario.workspace import Workspace
from reprofarm.text import printable
from reprofarm.value import Value
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

T = TypeVar("T")
# What shows that a file has changed: its ctime, mtime, size and inode. None stands for a file that is not there.
_Stamp = tuple[int, int, int, int] | None

# A file's time advances in ticks, so a second change within one tick would go unseen.
_TICK_NS = 50 * 10**6
_COARSE_TICK_NS = 2 * 10**9  # on a file system that keeps whole seconds


class Listed(Value, frozen=True):
    """What `list` shows of a scenario."""

    name: str
    title: str
    status: str
    tags: tuple[str, ...]
    setups: tuple[str, ...]


class Problem(Value, frozen=True):
    """Why a scenario or the pool file could not be loaded."""

    scenario: str | None  # None for the pool file
    error: str  # with the file and the line
    file: str | None
    line: int | None


def load_each(workspace: Workspace, names: Iterable[str]) -> tuple[list[Scenario], list[Problem]]:
    """Returns those of the named scenarios that load, and a problem for each other one."""
    return _load_all(workspace, list(names), from_cache=_decode_scenario, from_scenario=lambda scenario: scenario)


def list_each(workspace: Workspace) -> tuple[list[Listed], list[Problem]]:
    """Returns a summary of each scenario of the workspace that loads, and a problem for each other one."""
    return _load_all(workspace, workspace.names(), from_cache=lambda entry: entry.listed, from_scenario=_summarise)


def problem_of(name: str | None, error: BadInput) -> Problem:
    """Returns an error as a problem of the named scenario, or of the pool file for None, in text that JSON can hold."""
    if name is not None:
        name = printable(name)
    file = printable(error.file) if error.file else None
    return Problem(name, printable(error), file, error.line)


def _load_all(
    workspace: Workspace,
    names: list[str],
    *,
    from_cache: Callable[["_CacheEntry"], T],
    from_scenario: Callable[[Scenario], T],
) -> tuple[list[T], list[Problem]]:
    """Returns a value for each scenario that loads, made from its cache entry if that is current, and the problems."""
    cache = _ScenarioCache(workspace.scenarios)
    uses_cache_file = len(names) > 1  # one scenario loads sooner than the whole cache does
    if uses_cache_file:
        cache.read()
    values = []
    problems = []
    for name in names:
        entry = cache.current_entry(name)
        if entry:
            values.append(from_cache(entry))
            continue
        read_at_ns = time.time_ns()
        try:
            scenario, sources = load_with_sources(workspace.scenario_folder(name))
        except BadInput as error:
            logger.debug("the scenario %s does not load", name, exc_info=True)
            problems.append(problem_of(name, error))
            continue
        cache.add(scenario, sources, read_at_ns)
        values.append(from_scenario(scenario))
    if uses_cache_file:
        cache.write()
    return values, problems


def _summarise(scenario: Scenario) -> Listed:
    setups = tuple(setup.name for setup in scenario.setups)
    return Listed(scenario.name, scenario.title, scenario.status, scenario.tags, setups)


class _CacheEntry(Value, frozen=True, array_like=True):
    stamps: dict[str, _Stamp]  # of the files that it was loaded from, by their path from the scenario's folder
    listed: Listed
    content: msgspec.Raw  # the Scenario, which `list` need not decode


class _CacheFile(Value, frozen=True):
    loader: str  # the `_loader_digest` of the code that wrote it
    entries: dict[str, _CacheEntry]


def _decode_scenario(entry: _CacheEntry) -> Scenario:
    """Returns a cached scenario, and keeps its secrets out of the output as loading it would."""
    scenario = msgspec.json.decode(entry.content, type=Scenario, dec_hook=lambda _, path: Path(path))
    for setup in scenario.setups:
        remember(secrets_of_setup(setup))
    return scenario


class _ScenarioCache:
    """A workspace's loaded scenarios. An entry counts only while every file that it came from is unchanged.

    The cache can always be rebuilt, so a failure to read or write its file is no error.
    """

    def __init__(self, scenarios: Path) -> None:
        self._scenarios = str(scenarios)
        self._loader = _loader_digest()
        self._entries: dict[str, _CacheEntry] = {}
        self._has_changed = False

    def read(self) -> None:
        """Takes the entries of the cache's file, if this version of the loader wrote it."""
        try:
            stored = msgspec.json.decode(self._file().read_bytes(), type=_CacheFile)
        except (OSError, ValueError) as error:
            logger.debug("the cache of scenarios was not read: %s", error)
            return
        if stored.loader == self._loader:
            self._entries = stored.entries
        else:
            logger.debug("the cache of scenarios is ignored, since another version of the loader wrote it")

    def current_entry(self, name: str) -> _CacheEntry | None:
        """Returns a scenario's entry, if it has one and none of its files has changed."""
        entry = self._entries.get(name)
        if entry and entry.stamps == self._stamps(name, entry.stamps):
            return entry
        return None

    def add(self, scenario: Scenario, sources: list[str], read_at_ns: int) -> None:
        """Keeps a scenario, unless one of its files is so new that a further change could go unseen."""
        stamps = self._stamps(scenario.name, [".", *sources])
        if not all(_is_settled(stamp, read_at_ns) for stamp in stamps.values()):
            return
        try:
            content = msgspec.Raw(msgspec.json.encode(scenario, enc_hook=os.fspath))
        except UnicodeEncodeError:
            return  # its path is not UTF-8
        self._entries[scenario.name] = _CacheEntry(stamps, _summarise(scenario), content)
        self._has_changed = True

    def write(self) -> None:
        """Writes the cache's file if an entry was added, leaving out the scenarios that are gone."""
        if not self._has_changed:
            return
        try:
            present = {name: self._entries[name] for name in os.listdir(self._scenarios) if name in self._entries}
            write_atomically(self._file(), msgspec.json.encode(_CacheFile(self._loader, present)))
        except OSError as error:
            logger.debug("the cache of scenarios was not written: %s", error)

    def _file(self) -> Path:
        return cache_folder("scenarios") / f"{digest(os.fsencode(self._scenarios))}.json"

    def _stamps(self, name: str, paths: Iterable[str]) -> dict[str, _Stamp]:
        return {path: _stamp(f"{self._scenarios}/{name}/{path}") for path in paths}


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _is_settled(stamp: _Stamp, read_at_ns: int) -> bool:
    """Returns whether a file last changed at least one tick before it was read."""
    if stamp is None:
        return True
    changed_at_ns = stamp[0]
    has_whole_seconds = changed_at_ns % 10**9 == 0
    tick_ns = _COARSE_TICK_NS if has_whole_seconds else _TICK_NS
    return changed_at_ns < read_at_ns - tick_ns


def _loader_digest() -> str:
    """Returns a digest of the stamps of the loader's source files. Another version may read a scenario differently."""
    package = Path(__file__).parent
    sources = [*sorted(package.glob("*.py")), package.with_name("text.py"), package.with_name("vendors.py")]
    return digest([_stamp(str(source)) for source in sources])
