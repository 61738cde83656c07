"""Starts the agent in an image that has none of its files.

`runners/bundle.py` writes three lines of JSON to standard input: the source of this file, the sources of the agent's
modules by name, and the job. The scenario's files follow them. The agent's command runs the first line as `__main__`.
"""

from __future__ import annotations

import json
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Sequence


class SourceImporter:
    """Imports modules from a dictionary of their sources. It is both the finder and the loader."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Returns the spec of a module that was sent, and None for any other."""
        if name not in self._sources:
            return None
        is_package = any(other.startswith(f"{name}.") for other in self._sources)
        # `importlib.abc.Loader` is slow to import, and a loader need not inherit from it.
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Returns None, so that Python creates the module in the usual way."""

    def exec_module(self, module: ModuleType) -> None:
        """Runs a module's source."""
        code = compile(self._sources[module.__name__], module.__name__, "exec", dont_inherit=True)
        exec(code, vars(module))


def boot() -> None:
    """Reads the sources and the job, and runs the agent's `main`."""
    sources = json.loads(sys.stdin.buffer.readline())
    job = json.loads(sys.stdin.buffer.readline())
    sys.meta_path.insert(0, SourceImporter(sources))
    import_module("reprofarm.agent.main").main(job)


if __name__ == "__main__":
    boot()
