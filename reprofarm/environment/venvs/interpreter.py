"""The Python that a command runs on, and what it needs to see."""

import os
from pathlib import Path
from typing import NamedTuple

from reprofarm.environment.venvs.layers import VENV, Layer
from reprofarm.environment.venvs.pythons import Python
from reprofarm.sandbox.launcher import Sandbox, SandboxSpec


class Interpreter(NamedTuple):
    sandbox: Sandbox
    python: Python  # an existing environment, or the base of the layer's
    layer: Layer | None = None  # of an existing environment, only what its build steps left

    @property
    def is_existing(self) -> bool:
        return self.sandbox.settings.python is not None

    @property
    def executable(self) -> str:
        if self.is_existing or self.layer is None:
            return self.python.executable
        return f"{self.sandbox.place(VENV, self.layer.venv)}/bin/python"

    @property
    def files(self) -> Path | None:
        return self.layer.files if self.layer and self.layer.files.exists() else None

    def view(self, *, is_writable: bool = False) -> SandboxSpec:
        python, path = self.python, (os.path.dirname(self.executable),)
        if self.is_existing or self.layer is None:
            if python.user_base is None:
                return SandboxSpec(python.software, path=path)
            return SandboxSpec(
                python.software, path=(*path, f"{python.user_base}/bin"), env={"PYTHONUSERBASE": python.user_base}
            )
        venv, env = {VENV: str(self.layer.venv)}, {"VIRTUAL_ENV": os.path.dirname(path[0])}
        return SandboxSpec(python.software, {} if is_writable else venv, venv if is_writable else {}, path, env)
