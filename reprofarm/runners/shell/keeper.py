"""Takes the agent's place in the container: arranges it as for a launch, and keeps it until the farm hangs up.

It runs on the image's own Python, so it uses only the standard library of 3.8.
"""

from __future__ import annotations

import json
import os
import shlex
import sys
from contextlib import suppress
from typing import Any, Mapping

from reprofarm.agent import WORKDIR, preflight
from reprofarm.agent.processes import shell
from reprofarm.agent.surroundings import NotReady, environment, unpack

FOLDER = "/tmp/.reprofarm-shell"
READY = b"ready\n"
# It waits for a byte, so that the terminal has its size, and the farm is listening, before anything is printed.
START = f"""
import json, os, signal
os.read(0, 1)
command, env = json.load(open("{FOLDER}/start.json"))
os.chdir("{WORKDIR}")
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execve(command[0], command, env)
"""
# The image's own .bashrc is not read, as a run does not read it.
_RC = """
unset HISTFILE
[ "${{BASH_ENV:-}}" != {file} ] || unset BASH_ENV
history -s -- {launch}
case $- in *i*) PS1={prompt} ;; esac
"""


def main(job: Mapping[str, Any]) -> None:
    files = sys.stdin.buffer.read(job["files_bytes"])
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("reprofarm")  # or a `pkill python` would end the container
    try:
        _arrange(job, files)
    except (NotReady, OSError) as error:
        sys.exit(str(error))
    os.write(1, READY)
    while os.read(0, 4096):
        pass


def _arrange(job: Mapping[str, Any], files: bytes) -> None:
    unpack(files, WORKDIR, only=job["files_to_unpack"])
    if job["await_route"]:
        preflight.await_default_route()
    env = {**job["terminal"], **environment(job["env_script"], job["env"])}
    env["PATH"] = f"{env.get('PATH', os.defpath)}:{FOLDER}/bin"
    os.makedirs(f"{FOLDER}/bin")
    _write("bin/launch", f"#!/bin/sh\ncd {WORKDIR} && exec {shell()} -c {shlex.quote(job['launch'])}\n")
    _write("start.json", json.dumps(_with_history(job, env)))


def _with_history(job: Mapping[str, Any], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    if shell() != "/bin/bash":
        return [shell()], env
    file, prompt = f"{FOLDER}/rc", shlex.quote(f"({job['prompt']}) \\w \\$ ")
    _write("rc", _RC.format(file=file, launch=shlex.quote(job["launch"].strip()), prompt=prompt))
    return [shell(), "--rcfile", file], env if job["terminal"] else {"BASH_ENV": file, **env}


def _write(name: str, text: str) -> None:
    with open(os.open(f"{FOLDER}/{name}", os.O_WRONLY | os.O_CREAT, 0o755), "w") as file:
        file.write(text)
