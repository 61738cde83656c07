"""Prepares what a launch starts with: its copy of the scenario's folder, and its environment variables."""

from __future__ import annotations

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from typing import Iterator, Mapping, Sequence

from . import SHIM_FOLDER
from .processes import shell

MOST_SCRIPT_CHARACTERS = 2**20  # that are read of each script
# Output must arrive as it is written, and a crash or a hang must show its Python stacks.
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
_LOW_DISK_BYTES = 64 * 2**20
_KILL_9 = r"(?m)^[^#\n]*\b(?:p?kill|killall)(?: +-\w+){0,3} +-(?:s +)?(?:9|(?:SIG)?KILL)\b"
_PYTHON_KILL = r"\.kill\(\)|\b(?:kill|killpg|send_signal)\((?! *os\.getpid)[^\n]{0,80}\b(?:9|SIGKILL)\b"


class NotReady(Exception):
    """The container is not what the job asked for, which is the farm's fault and not the scenario's."""


def unpack(archive: bytes, folder: str, only: Sequence[str] | None = None) -> None:
    """Unpacks the scenario's files, or `only` the named ones. What is already there stays."""
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:", encoding="utf-8") as files:
        for entry in files:
            if only is None or entry.name in (".", *only):
                _unpack_entry(files, entry, os.path.join(folder, entry.name))


def _unpack_entry(files: tarfile.TarFile, entry: tarfile.TarInfo, path: str) -> None:
    if entry.isdir():
        os.makedirs(path, exist_ok=True)
        return
    if os.path.lexists(path):
        return
    if entry.issym():
        os.symlink(entry.linkname, path)
        return
    content = files.extractfile(entry)
    if content is None:
        return
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, entry.mode), "wb") as file:
        shutil.copyfileobj(content, file)
    # In the past, so that the run's first write to the file changes its time.
    modified = min(entry.mtime, time.time() - 1)
    os.utime(path, (time.time() - 0.5, modified))


def is_disk_full(folder: str) -> bool:
    """Returns whether the folder's disk is full, or nearly so, since a program may remove what it failed to write."""
    try:
        return shutil.disk_usage(folder).free < _LOW_DISK_BYTES
    except OSError:
        return False


def uses_kill_9(commands: Sequence[str], folder: str) -> bool:
    """Returns whether a command or a script of the scenario sends SIGKILL to another process."""
    for text in (*commands, *read_scripts(folder, (".sh", ".py"))):
        if "kill" in text and (re.search(_KILL_9, text) or re.search(_PYTHON_KILL, text)):
            return True
    return False


def read_scripts(folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Yields the text of each file with one of these suffixes."""
    for parent, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(parent, name)
            if name.endswith(suffixes) and os.path.isfile(path):
                with suppress(OSError), open(path, errors="replace") as script:
                    yield script.read(MOST_SCRIPT_CHARACTERS)


def environment(
    env_script: str | None, scenario_env: Mapping[str, str | None], shim_folder: str = SHIM_FOLDER
) -> dict[str, str]:
    """Returns the launch's variables: the image's, overridden by the vendor's script, and then by the scenario's.

    If `python` would not run the agent's own interpreter, a command that does is written to `shim_folder`, and that
    is put first in PATH. Raises NotReady if the vendor's script fails.
    """
    env = {**_DEFAULTS, **os.environ}
    if env_script and os.path.exists(env_script):
        env = _after_sourcing(env_script, env)
    if shutil.which("python", path=env.get("PATH")) != sys.executable:
        _write_python_shim(shim_folder)
        env["PATH"] = f"{shim_folder}:{env.get('PATH', os.defpath)}"
    return {name: value for name, value in {**env, **scenario_env}.items() if value is not None}


def _after_sourcing(script: str, env: dict[str, str]) -> dict[str, str]:
    """Returns the variables of a shell that has sourced the script."""
    command = [shell(), "-c", 'file=$1; shift; . "$file" >&2; env -0', "sh", script]
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False)
    if done.returncode or not done.stdout:
        raise NotReady(f"{script} could not be sourced: {done.stderr.decode(errors='replace')[-500:]}")
    variables = {}
    for entry in filter(None, done.stdout.split(b"\0")):
        name, _, value = os.fsdecode(entry).partition("=")
        variables[name] = value
    return variables


def _write_python_shim(folder: str) -> None:
    """Writes a `python` command. It is a script, since through a link a virtual environment would not find itself."""
    os.makedirs(folder, exist_ok=True)
    with open(os.open(f"{folder}/python", os.O_WRONLY | os.O_CREAT, 0o755), "w") as shim:
        shim.write(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
