"""Keeps secrets and this machine's paths out of an export."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reprofarm.environment.host_settings import read_host_settings
from reprofarm.files import cache_folder
from reprofarm.intake.privacy import without_personal_data
from reprofarm.redaction import REDACTED, Redactor, secrets_in
from reprofarm.scenario.pool import Pool
from reprofarm.scenario.schema import Scenario
from reprofarm.scenario.secrets import secrets_of_files, secrets_of_setup

_SETTINGS_FILE = re.compile(r"(?:\.env(?:\.\w+)?|\.pypirc|\.netrc|\.log|/credentials)$")


def placeholder(name: str, secret: str) -> str:
    """What a variable is set to in place of its secret. Many a program only wants its key to be set."""
    return str(Redactor().data(secret, name))


class Censor:
    def __init__(self, scenario: Scenario, workspace: Path, pool: Pool) -> None:
        secrets = secrets_in([os.environ, list(read_host_settings().addresses), pool.wheels])
        self._redactor = Redactor(
            secrets.union(secrets_of_files(scenario.folder), *map(secrets_of_setup, scenario.setups))
        )
        self._own = _paths([str(workspace), os.path.realpath(workspace), os.path.expanduser("~")])
        mounts = {mount for setup in scenario.setups for mount in setup.assets}
        self._pools = _paths(path for path in (str(cache_folder("")), *_pool_paths(pool)) if path not in mounts)

    def code(self, text: str) -> str:
        """For what must still run: it changes only what is surely a secret or a path of this machine."""
        return self._own.sub(f"/{REDACTED}", self._redactor.code(text))

    def prose(self, text: str) -> str:
        """For what is only read, where a needless change costs less."""
        text = self._own.sub(f"/{REDACTED}", self._redactor.text(text))
        return without_personal_data(self._pools.sub(f"/{REDACTED}", text))

    def file(self, name: str, content: bytes) -> bytes:
        if b"\0" in content:
            return content
        clean = self.prose if _SETTINGS_FILE.search(name) else self.code
        return clean(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def data(self, value: Any) -> Any:
        """For JSON-like data that must still run."""
        return self._without_own_paths(self._redactor.data(value, is_code=True))

    def _without_own_paths(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._without_own_paths(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._without_own_paths(each) for each in value]
        return self._own.sub(f"/{REDACTED}", value) if isinstance(value, str) else value


def _pool_paths(pool: Pool) -> Iterable[str]:
    yield from pool.wheels
    for runner in pool.runners:
        yield from (*runner.assets.values(), runner.stand_in_root or "")


def _paths(paths: Iterable[str]) -> re.Pattern[str]:
    """One such as /root or /data is as likely to be the container's own."""
    telling = sorted({path.rstrip("/") for path in paths if path.rstrip("/").count("/") > 1}, key=len, reverse=True)
    return re.compile(rf"(?:{'|'.join(map(re.escape, telling)) or '(?!)'})(?![\w-])")
