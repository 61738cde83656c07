"""Runs at the start of each of the scenario's Python processes, and adds to the trace what the log cannot show.

`tracing.py` copies this file into the run and appends a call of `start`. It wraps `sys.exit`, and otherwise changes
nothing that a program does. So at the start it imports only what Python has already loaded: any other import could
find a file of the scenario's, or change what the program later imports.
"""

from __future__ import annotations

import atexit
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import FrameType, TracebackType
    from typing import Any, Sequence

TRACE_VARIABLE = "REPROFARM_TRACE"
UNSET = "\x1e"  # stands for the value of a variable that is not set
_LONGEST_TRACEBACK = 16_000
# Of the latest call of `sys.exit`: the outermost frame, its instruction, the exit code, and the error being handled.
_exits: list[tuple[FrameType, int, int, str]] = []


def start(
    default_trace: str, shell_hook: str, own_bash_env: str | None, variables: list[str], modules: list[str]
) -> None:
    """Records this process, with the values of `variables`. Later it records where `modules` come from, and its end."""
    trace = os.environ.get(TRACE_VARIABLE, default_trace)
    # A process that lacks the variable was started with a new environment, as by `env -i` or `sudo`.
    started_by = "python" if TRACE_VARIABLE in os.environ else "shell"
    if os.environ.get("BASH_ENV") == shell_hook:
        # A shell that Python starts is not traced, since its exit code goes to a program that can handle it.
        started_by = "shell"
        del os.environ["BASH_ENV"]
        if own_bash_env is not None:
            os.environ["BASH_ENV"] = own_bash_env
    script = ""
    if getattr(sys, "argv", None):
        script = os.path.abspath(sys.argv[0])
    _record(trace, "python", started_by, script, *_values_of(variables))
    if started_by == "shell":
        _record_output_files(trace)
    atexit.register(_record_end, trace, variables)
    if started_by == "shell" and not _is_in_the_background():
        _watch_exits()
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


def _values_of(variables: list[str]) -> list[str]:
    return [os.environ.get(name, UNSET) for name in variables]


def _record_output_files(trace: str) -> None:
    """Records the files that standard output and error go to, with their sizes so far."""
    for descriptor in "12":
        link = f"/proc/self/fd/{descriptor}"
        if os.path.isfile(link):
            _record(trace, "output", descriptor, os.readlink(link), str(os.path.getsize(link)))


def _is_in_the_background() -> bool:
    """Returns whether a shell started this process as a job, which it has ignore SIGINT.

    A job's exits are not watched, since one that is asked to stop may exit with any code.
    """
    signals = __import__("_signal")  # unlike `signal`, it is already loaded
    return bool(signals.getsignal(signals.SIGINT) == signals.SIG_IGN)


def _watch_exits() -> None:
    """Notes each call of `sys.exit`, since Python tells an `atexit` function nothing of its exit code."""
    original = sys.exit

    def exit(status: Any = None, /) -> None:
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        if _is_the_main_module(frame):
            handled = sys.exc_info()[0] or SystemExit
            _exits[:] = [(frame, frame.f_lasti, _exit_code(status), handled.__name__)]
        original(status)

    exit.__module__ = "sys"  # so that pickle finds it
    exit.__qualname__ = "exit"
    sys.exit = exit  # type: ignore[assignment]


def _exit_code(status: object) -> int:
    """Returns the exit code that `sys.exit(status)` gives."""
    if status is None:
        return 0
    if isinstance(status, int):
        return status % 256
    return 1


def _record_end(trace: str, variables: list[str]) -> None:
    """Records the variables' last values, and whether the process failed or finished."""
    if variables:
        _record(trace, "variables", *_values_of(variables))
    # Python keeps an uncaught exception here, whichever `excepthook` printed it.
    error = getattr(sys, "last_value", None)
    frames = getattr(sys, "last_traceback", None)
    # pytest and consoles keep handled errors there too, but those did not rise to the main module.
    if error is not None and (frames is None or _is_the_main_module(frames.tb_frame)):
        text = _printed_traceback(error, frames)
        _record(trace, "failed", _program(), type(error).__name__, "1", text[-_LONGEST_TRACEBACK:])
        return
    for frame, instruction, code, error_name in _exits:
        # A program that caught the exit has moved on since.
        if code and frame.f_lasti == instruction:
            _record(trace, "failed", _program(), error_name, str(code), "")
            return
    _record(trace, "finished")


def _printed_traceback(error: BaseException, frames: TracebackType | None) -> str:
    """Returns an error as Python itself prints it. The `traceback` module would have to be imported first."""
    stderr = sys.stderr
    printed = io.StringIO()
    sys.stderr = printed
    try:
        sys.__excepthook__(type(error), error, frames)
    finally:
        sys.stderr = stderr
    return printed.getvalue()


def _program() -> str:
    """Returns the name of the script, or of the package that `-m` ran."""
    path = sys.argv[0] if sys.argv else ""
    if path.endswith("/__main__.py"):
        path = os.path.dirname(path)
    return os.path.basename(path)


def _is_the_main_module(frame: FrameType) -> bool:
    is_outermost = frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return is_outermost and frame.f_globals.get("__name__") in ("__main__", "runpy")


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
            if not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec:
                if spec.has_location and spec.origin:
                    _record(self._trace, "import", name, os.path.realpath(spec.origin))
                return spec
        self._awaited.add(name)
        return None
