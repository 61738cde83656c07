"""Runs at the start of each of the scenario's Python processes, and adds to the trace what the log cannot show.

`tracing.py` copies this file into the run and appends a call of `start`. It changes nothing that a program does,
and at the start it imports only what Python has already loaded.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any, Sequence

TRACE_VARIABLE = "REPROFARM_TRACE"
UNSET = "\x1e"  # stands for the value of a variable that is not set
_LONGEST_TRACEBACK = 16_000


def start(
    default_trace: str, shell_hook: str, own_bash_env: str | None, variables: list[str], modules: list[str]
) -> None:
    """Records this process, with the values of `variables`. Later it records where `modules` come from, and its end."""
    trace = os.environ.get(TRACE_VARIABLE, default_trace)
    started_by = "python" if TRACE_VARIABLE in os.environ else "shell"
    if os.environ.get("BASH_ENV") == shell_hook:
        # A shell that Python starts is not traced, since its exit code goes to a program that can handle it.
        started_by = "shell"
        del os.environ["BASH_ENV"]
        if own_bash_env is not None:
            os.environ["BASH_ENV"] = own_bash_env
    script = os.path.abspath(sys.argv[0]) if getattr(sys, "argv", None) else ""
    _record(trace, "python", started_by, script, *(os.environ.get(name, UNSET) for name in variables))
    if started_by == "shell":
        _record_output_files(trace)
    atexit.register(_record_end, trace)
    if modules:
        sys.meta_path.insert(0, _ImportRecorder(trace, modules))


def hand_over_to_sitecustomize() -> None:
    """Runs the environment's own `sitecustomize`, when this file was loaded under that name."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


def _record(trace: str, kind: str, *fields: str) -> None:
    texts = (field.replace("\0", "").replace("\x1f", "") for field in fields)
    record = "\x1f".join((kind, str(os.getpid()), *texts)) + "\0"
    try:
        with open(trace, "ab", buffering=0) as file:
            file.write(record.encode(errors="replace"))
    except OSError:
        pass  # the run must go on without it


def _record_output_files(trace: str) -> None:
    """Records the files that standard output and error go to, with their sizes so far."""
    for descriptor in "12":
        link = f"/proc/self/fd/{descriptor}"
        if os.path.isfile(link):
            _record(trace, "output", descriptor, os.readlink(link), str(os.path.getsize(link)))


def _record_end(trace: str) -> None:
    """Python keeps an uncaught exception in `sys.last_value`, whichever `excepthook` printed it."""
    error = getattr(sys, "last_value", None)
    frames = getattr(sys, "last_traceback", None)
    # pytest and consoles keep handled errors there too, but those did not rise to the main module.
    reached_the_top = frames is None or frames.tb_frame.f_globals.get("__name__") in ("__main__", "runpy")
    if error is None or not reached_the_top:
        _record(trace, "finished")
        return
    import traceback

    text = "".join(traceback.format_exception(type(error), error, frames))
    _record(trace, "uncaught", type(error).__name__, text[-_LONGEST_TRACEBACK:])


class _ImportRecorder:
    """Records the file from which each watched module is imported. The other finders do the finding."""

    def __init__(self, trace: str, modules: list[str]) -> None:
        self._trace = trace
        self._awaited = set(modules)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        self._awaited.remove(name)  # another finder may ask all the finders again
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if spec.has_location and spec.origin:
                    _record(self._trace, "import", name, os.path.realpath(spec.origin))
                return spec
        self._awaited.add(name)
        return None
