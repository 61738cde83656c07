"""Loads the helper's modules from standard input, and starts it. Runs on the remote machine, on Python 3.6 or later."""

import json
import sys
from types import ModuleType

_OLDEST_PYTHON = (3, 6)


class FarmFault(Exception):
    """Takes the place of `reprofarm.errors.FarmFault`, whose module needs a newer Python."""

    def __init__(self, reason: str, *, hint: "str | None" = None) -> None:
        super().__init__(reason)
        self.hint = hint


def main() -> None:
    """Reads one line of JSON, which holds the modules' sources and the server's settings."""
    if sys.version_info < _OLDEST_PYTHON:
        sys.exit("python3 is too old")
    message = json.loads(sys.stdin.buffer.readline())
    for package in ("reprofarm", "reprofarm.hardware", "reprofarm.remote"):
        _add_module(package)
    vars(_add_module("reprofarm.errors")).update(FarmFault=FarmFault)
    for name, source in message["modules"]:
        exec(compile(source, name, "exec"), vars(_add_module(name)))
    sys.modules["reprofarm.remote.server"].HelperServer(**message["settings"]).serve()


def _add_module(name: str) -> ModuleType:
    sys.modules[name] = ModuleType(name)
    return sys.modules[name]


if __name__ == "__main__":
    main()
