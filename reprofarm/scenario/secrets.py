"""The secret values that a setup, a change or a scenario's scripts hold, which no output may show."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from reprofarm.redaction import secrets_in
from reprofarm.scenario.layout import FILE_NAMES
from reprofarm.scenario.schema import Change, Setup

_SCRIPTS_AND_SETTINGS = (".sh", ".bash", ".py", ".env", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf")
_LARGEST_FILE = 64 * 1024  # a larger one is data


def secrets_of_setup(setup: Setup) -> set[str]:
    """Those in its variables, commands, addresses and requests, and in its fixes."""
    probes = msgspec.to_builtins(setup.probes)
    secrets = secrets_in([setup.env, setup.launch, setup.pins, setup.build, setup.ready, probes])
    return secrets.union(*map(secrets_of_change, setup.fixes.values()))


def secrets_of_change(change: Change) -> set[str]:
    return secrets_in([change.env, change.launch, change.pins])


def secrets_of_files(folder: Path) -> set[str]:
    """Returns those in the scripts and settings files of a scenario's folder, which a run may repeat in its log."""
    secrets: set[str] = set()
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if name.endswith(_SCRIPTS_AND_SETTINGS)):
            with suppress(OSError):
                is_the_scenario = path.name in FILE_NAMES
                if not (is_the_scenario or path.is_symlink()) and 0 < path.stat().st_size <= _LARGEST_FILE:
                    secrets |= secrets_in(path.read_text("utf-8", errors="replace"))
    return secrets
