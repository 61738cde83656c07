"""Keeps secrets and this machine's paths out of a site, which may be published."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from msgspec.structs import astuple

from reprofarm.files import digest
from reprofarm.intake.privacy import without_personal_data
from reprofarm.redaction import Redactor, secrets_in
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.workspace import Workspace
from reprofarm.views.terminal import without_control_codes

_PATH = re.compile(
    r"(?:(?:file|unix)://|(?<![\w./~>:…*-])~?)/(?!(?:dev|sys|proc|opt/(?:rocm|dtk|hyhal))\b)(?:[^\s/'\"`]++/)++"
)
_MACHINE = re.compile(r"\b(ssh|tcp)://[^\s'\"`,;)]*[^\s'\"`,;).:]")
_FOLDER_VARIABLES = ("REPROFARM_CACHE", "REPROFARM_MODELS", "REPROFARM_LEASE_DIR", "REPROFARM_POOL", "XDG_CACHE_HOME")


class Scrubber:
    def __init__(self, places: Mapping[str, str], secrets: Iterable[str]) -> None:
        """`places` gives what to write for each host path or address."""
        self._places = {place: name for place, name in places.items() if len(place) > 1}
        self._stored = sorted(secrets)
        self._redactor = Redactor({*self._stored, *secrets_in(os.environ)})
        longest_first = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True))) or "(?!)"
        self._place = re.compile(rf"(?<![\w.-])({longest_first})(?![\w-])(/?)")
        self.short = lru_cache(maxsize=2**16)(self.text)

    @property
    def identity(self) -> str:
        """Too short to test a guess at a secret against. The host's do not count: CI has new ones for each job."""
        known = repr((sorted(self._places.items()), self._stored))
        return digest(known.encode(errors="replace"))[:4]

    def text(self, text: str) -> str:
        """Lines keep their numbers."""
        text = self._redactor.text(without_control_codes(text))
        return without_personal_data(self._place.sub(self._name, text))

    def farms_own(self, text: str) -> str:
        """In the farm's own messages any path may be the host's, so only its last part stays."""
        return _MACHINE.sub(r"\1://…", _PATH.sub("…/", self.short(text)))

    def _name(self, found: re.Match[str]) -> str:
        name = self._places[found[1]]
        return "" if name == "." and found[2] else name + found[2]


def host_places(workspace: Workspace, pool: Pool) -> dict[str, str]:
    places = {os.path.expanduser("~"): "~"}
    places |= {os.environ[name]: f"${name}" for name in _FOLDER_VARIABLES if os.path.isabs(os.environ.get(name, ""))}
    places |= dict.fromkeys(pool.wheels, "<wheels>")
    for runner in pool.runners:
        places |= {path: f"<{name}>" for name, path in runner.assets.items()}
        places |= dict.fromkeys(_places_of(runner), f"<{runner.name}>")
    places[os.path.realpath(workspace.results)] = "results"
    return places | {os.path.realpath(workspace.root): ".", str(workspace.root): "."}


def _places_of(runner: RunnerConfig) -> Iterator[str]:
    """Also the paths among its engine's settings, but for one as plain as /tmp, which a container has too."""
    yield from filter(None, (runner.host, runner.stand_in_root))
    settings = astuple(runner.settings) if runner.settings else ()
    for value in (each for setting in settings for each in (setting if isinstance(setting, tuple) else [setting])):
        if isinstance(value, str | Path) and (path := Path(value)).is_absolute():
            folder = path.parent.parent if path.parent.name == "bin" else path  # a Python, and so its packages
            if len(folder.parts) > 2:
                yield str(folder)
