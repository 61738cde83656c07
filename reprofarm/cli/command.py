"""What all tasks share: `--json`, the exit codes, and errors without tracebacks."""

import inspect
import os
import platform
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from invoke.exceptions import Exit
from invoke.tasks import Task

from reprofarm import VERSION
from reprofarm.cli.start import INTERRUPTED, raise_on_ctrl_c
from reprofarm.errors import FarmError
from reprofarm.redaction import output_redactor
from reprofarm.verbose import get_logger, show_log

logger = get_logger(__name__)

HOPED_FOR, ANOTHER_ANSWER, BAD_INPUT, NO_ANSWER = 0, 1, 2, 3

_COMMON_HELP = {
    "name": "A folder of scenarios/.",
    "setup": "The setup to use. By default, the first in the file that the pool can run.",
    "runner": "The runner to use. By default, the first in the pool that fits.",
    "fix": "Apply one of the scenario's named fixes.",
    "pin": "Replace or add a pin, such as vllm==0.5.1. May be repeated.",
    "env": "Set NAME=VALUE in the run. May be repeated.",
    "image": "Use another base image.",
    "patch": "Apply a diff to the installed packages.",
    "hardware": "Ask for other hardware: MI308X, or vendor=amd,model=MI308X,count=2.",
    "as_of": "Resolve what is not pinned as of this UTC day or time.",
    "json": "Print one JSON object. Progress goes to standard error.",
    "verbose": "Log what the farm does, and the cause of any error, to standard error. Secrets are removed.",
}


class Answer(NamedTuple):
    content: object  # what --json prints
    show: Callable[[], None]
    exit_code: int = HOPED_FOR


def exit_code_of(verdict: str, hoped_for: str) -> int:
    if verdict == hoped_for:
        return HOPED_FOR
    return NO_ANSWER if verdict in ("blocked", "error", "unproven") else ANOTHER_ANSWER


def command(name: str, /, **help: str) -> Callable[[Callable[..., Answer]], Task[Any]]:
    """Makes an invoke task of a function that returns an Answer. Its keyword-only parameters are the flags."""

    def make_task(answer: Callable[..., Answer]) -> Task[Any]:
        def body(context: object, *arguments: Any, json: bool = False, verbose: bool = False, **flags: Any) -> None:
            with reporting_errors(json):
                raise_on_ctrl_c()
                if verbose:
                    _start_log()
                given = answer(*arguments, **flags)
                print_json(given.content) if json else given.show()
                sys.stdout.flush()
            if given.exit_code:
                raise Exit(code=given.exit_code)

        own = inspect.signature(answer).parameters
        body.__doc__, body.__name__ = answer.__doc__, name
        body.__signature__ = _with_context_and_json(own)  # type: ignore[attr-defined]
        return Task(
            body,
            name=name,
            auto_shortflags=False,
            iterable=[key for key, parameter in own.items() if parameter.default == ()],
            help={key: {**_COMMON_HELP, **help}[key] for key in (*own, "json", "verbose")},
        )

    return make_task


def _with_context_and_json(own: Mapping[str, inspect.Parameter]) -> inspect.Signature:
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)
    json = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False)
    verbose = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False)
    return inspect.Signature([context, *own.values(), json, verbose])


def _start_log() -> None:
    """Turns the log on, and opens it with what a bug report needs."""
    from reprofarm.scenario.workspace import Workspace

    show_log()
    logger.debug("reprofarm %s, Python %s at %s", VERSION, platform.python_version(), sys.executable)
    logger.debug("command line: %s", shlex.join(_redact_argument(word) for word in sys.argv))
    try:
        workspace = Workspace.find()
        logger.debug("workspace: %s", workspace.root)
        logger.debug("pool file: %s", workspace.pool_file() or "none, so the pool is this machine")
    except FarmError as error:
        logger.debug("%s", error)  # a task that needs them reports this itself


def _redact_argument(word: str) -> str:
    """Redacts one argument. In NAME=VALUE the value is the whole rest, which a joined command line would not show."""
    redactor = output_redactor()
    name, equals, value = word.partition("=")
    if not equals:
        return redactor.text(word)
    if name.startswith("--"):
        return f"{name}={_redact_argument(value)}"
    return redactor.text(f"{name}={redactor.data(value, name)}")


@contextmanager
def reporting_errors(as_json: bool) -> Iterator[None]:
    """invoke would exit 1 for each of these, and 1 is an answer."""
    _unwind_on(signal.SIGTERM, signal.SIGHUP)
    try:
        yield
    except FarmError as error:
        logger.debug("the task ended with an error", exc_info=True)
        _fail(str(error), error.exit_code, as_json)
    except KeyboardInterrupt:
        logger.debug("the task was interrupted", exc_info=True)
        _fail("interrupted", INTERRUPTED, as_json)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Exit(code=NO_ANSWER) from None
    except Exception as error:  # noqa: BLE001 - the one place where a crash of ours becomes exit 3
        if isinstance(error.__cause__, KeyboardInterrupt):  # Python wraps one that comes while a class is being made
            _fail("interrupted", INTERRUPTED, as_json)
        import traceback

        from reprofarm.views.terminal import plain

        print(plain(traceback.format_exc()), end="", file=sys.stderr)
        _fail(f"reprofarm crashed, which is a bug in it: {error!r}", NO_ANSWER, as_json)


def _unwind_on(*signals: signal.Signals) -> None:
    """A CI job is cancelled by signal, and should clean up as Ctrl-C does. `nohup` is respected."""
    for number in signals:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _fail(message: str, exit_code: int, as_json: bool) -> None:
    from reprofarm.views.terminal import plain

    if as_json:
        print_json({"error": message.encode(errors="replace").decode()})
    print(f"error: {plain(message)}", file=sys.stderr)
    raise Exit(code=exit_code)


def print_json(content: object) -> None:
    import msgspec

    redacted = output_redactor().data(msgspec.to_builtins(content, enc_hook=str))
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(redacted)) + b"\n")
