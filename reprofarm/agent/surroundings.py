"""What the scenario starts in: its copy of the folder, and its environment variables."""

from __future__ import annotations

import io
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import Iterator, Mapping, Sequence

from . import SHIM_FOLDER
from .processes import shell

# Output must arrive as it is written, and a crash or a hang must show its Python stacks.
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
_LOW_DISK_BYTES = 64 * 2**20
_KILL_9 = r"(?m)^[^#\n]*\b(?:p?kill|killall)(?: +-\w+){0,3} +-(?:s +)?(?:9|(?:SIG)?KILL)\b"
_PYTHON_KILL = r"\.kill\(\)|\b(?:kill|killpg|send_signal)\((?! *os\.getpid)[^\n]{0,80}\b(?:9|SIGKILL)\b"


class NotReady(Exception):
    """The container is not what the job asked for, which is the farm's fault and not the scenario's."""


def unpack(archive: bytes, folder: str, only: Sequence[str] | None = None) -> None:
    """Unpacks the scenario's files, or `only` the named ones. What is already there stays."""
    import tarfile

    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:", encoding="utf-8") as files:
        for entry in files:
            path = os.path.join(folder, entry.name)
            if only is not None and entry.name not in (".", *only):
                continue
            if entry.isdir():
                os.makedirs(path, exist_ok=True)
            elif os.path.lexists(path):
                continue
            elif entry.issym():
                os.symlink(entry.linkname, path)
            elif content := files.extractfile(entry):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, entry.mode), "wb") as file:
                    shutil.copyfileobj(content, file)
                # In the past, so that the run's first write to the file changes its time.
                written = min(entry.mtime, time.time() - 1)
                os.utime(path, (time.time() - 0.5, written))


def is_disk_full(folder: str) -> bool:
    """Or nearly, since a program may remove what it failed to finish."""
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _LOW_DISK_BYTES
    return False


def uses_kill_9(commands: Sequence[str], folder: str) -> bool:
    """Whether a command or a script of the scenario kills another process outright."""
    texts = (*commands, *read_scripts(folder, (".sh", ".py")))
    return any("kill" in text and (re.search(_KILL_9, text) or re.search(_PYTHON_KILL, text)) for text in texts)


def read_scripts(folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Yields the text of each file with one of these suffixes."""
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names if name.endswith(suffixes)):
            if os.path.isfile(path):
                with suppress(OSError), open(path, errors="replace") as script:
                    yield script.read(2**20)


def environment(
    env_script: str | None, scenario_env: Mapping[str, str | None], shim_folder: str = SHIM_FOLDER
) -> dict[str, str]:
    """The image's variables, then the vendor's script, then the scenario's."""
    env = {**_DEFAULTS, **os.environ}
    if env_script and os.path.exists(env_script):
        env = _after_sourcing(env_script, env)
    if shutil.which("python", path=env.get("PATH")) != sys.executable:
        env["PATH"] = f"{_python_shim(shim_folder)}:{env.get('PATH', os.defpath)}"
    return {name: value for name, value in {**env, **scenario_env}.items() if value is not None}


def _after_sourcing(script: str, env: dict[str, str]) -> dict[str, str]:
    command = [shell(), "-c", 'file=$1; shift; . "$file" >&2; env -0', "sh", script]
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False)
    if done.returncode or not done.stdout:
        raise NotReady(f"{script} could not be sourced: {done.stderr.decode(errors='replace')[-500:]}")
    pairs = (os.fsdecode(entry).partition("=") for entry in done.stdout.split(b"\0") if entry)
    return {name: value for name, _, value in pairs}


def _python_shim(folder: str) -> str:
    """A script rather than a link, through which a virtual environment would not find itself."""
    os.makedirs(folder, exist_ok=True)
    with open(os.open(f"{folder}/python", os.O_WRONLY | os.O_CREAT, 0o755), "w") as shim:
        shim.write(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    return folder
