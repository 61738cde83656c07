"""What is sent to a container: the agent's source, the job, and the scenario's files.

Nothing is mounted or built in, so any image with a Python will do, on any machine.
"""

import json
import marshal
import re
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from reprofarm.agent import TRACE_FOLDER, WORKDIR
from reprofarm.runners.base import Job
from reprofarm.scenario.layout import FILE_NAMES
from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.schema import Change

_PACKAGE = Path(__file__).parents[1]
_OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}."
_COMPARABLE = {"temperature": 0, "logprobs": True, "top_logprobs": 5}
_BOOT = """
import gc; gc.disable()
import json, marshal, sys
from importlib.machinery import ModuleSpec
sources, job = json.loads(sys.stdin.buffer.readline())
compiled = job["compiled"].get(f"{sys.implementation.cache_tag}-{sys.version_info.releaselevel}", {})
class Sent:
    def find_spec(name, path, target=None):
        return ModuleSpec(name, Sent, is_package=name.count(".") < 2) if name in sources else None
    def create_module(spec):
        return None
    def exec_module(module):
        name = module.__name__
        code = marshal.loads(bytes.fromhex(compiled[name])) if name in compiled else None
        exec(code or compile(sources[name], name, "exec"), vars(module))
sys.meta_path.insert(0, Sent)
sys.modules.update(bz2=None, lzma=None, zlib=None)  # shutil would load them, and nothing here is compressed
for module, name, path in job.get("moved", ()):
    setattr(__import__(module, fromlist=[name]), name, path)
from reprofarm.agent.main import main
gc.freeze(); gc.enable()
main(job)
"""


def agent_command(python: str) -> list[str]:
    """Isolated from the image's packages and PYTHON* variables, and in UTF-8 whatever its locale."""
    return [python, "-I", "-S", "-X", "utf8", "-c", _BOOT]


def bundle(job: Job, token: str, from_runner: Mapping[str, Any], *, main: str | None = None) -> bytes:
    """`main` is the source of a module to run in place of the agent's own."""
    setup = job.setup
    sources = {**_sources(), "reprofarm.agent.main": main} if main else _sources()
    instructions = {
        "token": token,
        "files_bytes": len(job.files),
        # Build steps leave their own copy of the files in the image, and may have removed some.
        "files_to_unpack": FILE_NAMES if setup.build else None,
        "launch": setup.launch,
        "change": job.change and _to_watch(job.change),
        "python_hook": sources["reprofarm.agent.python_hook"],
        "env": setup.env,
        "bug": setup.expect.bug,
        "healthy": setup.expect.healthy,
        "timeout": setup.run_seconds,
        "ready": setup.ready,
        "ready_timeout": setup.ready_seconds,
        "probes": setup.probes,
        "chat_defaults": _COMPARABLE if setup.reference else {},
        "replies": setup.replies,
        "artifacts": setup.artifacts,
        "compiled": {} if main else agent_bytecode(job.environment.python_version),
        **from_runner,
    }
    return json.dumps([sources, msgspec.to_builtins(instructions)]).encode() + b"\n" + job.files


def _to_watch(change: Change) -> dict[str, Any]:
    """Returns the parts of a change whose effect the agent checks."""
    paths = re.findall(r"^\+\+\+ (\S+)", change.patch or "", re.MULTILINE)
    # Any part of a patched file's path may be the name of an installed module.
    patched = {part.removesuffix(".py") for path in paths for part in path.split("/")[:3]}
    return {
        "env": change.env,
        "packages": [pin_name(pin) for pin in change.pins],
        "patched": sorted(filter(str.isidentifier, patched)),
    }


def moved_to(root: str) -> dict[str, Any]:
    """Instructions for an agent that has no /tmp of its own."""
    moved = [
        ("reprofarm.agent", "WORKDIR", root + WORKDIR),
        ("reprofarm.agent", "TRACE_FOLDER", root + TRACE_FOLDER),
        ("reprofarm.agent.surroundings", "_SHIMS", f"{root}/tmp/.reprofarm-bin"),
    ]
    return {"moved": moved}


@cache
def agent_bytecode(python_version: str) -> dict[str, dict[str, str]]:
    """Under the kind of Python that can run it. Compiling is a fifth of the agent's work in a short run."""
    if not python_version.startswith(_OWN_PYTHON):
        return {}
    agent = {name: source for name, source in _sources().items() if name.startswith("reprofarm.agent")}
    code = {name: marshal.dumps(compile(source, name, "exec", optimize=0)).hex() for name, source in agent.items()}
    return {f"{sys.implementation.cache_tag}-{sys.version_info.releaselevel}": code}


@cache
def _sources() -> dict[str, str]:
    files = [file for folder in ("agent", "logs") for file in (_PACKAGE / folder).glob("*.py")]
    modules = {f"reprofarm.{file.parent.name}.{file.stem}".removesuffix(".__init__"): file for file in files}
    return {"reprofarm": "", **{name: file.read_text("utf-8") for name, file in modules.items()}}
