"""Finds the uncaught errors whose exit code a pipe, a later line, a thread or a worker hid."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from reprofarm.logs import failures as logged
from reprofarm.verdict.evidence import HiddenFailure

# A traceback begins here only if the error ended its thread or its process.
_THREAD_START = "threading.py:_bootstrap_inner"
_WORKER_START = "process.py:_bootstrap"
_FORGOTTEN_TASK = re.compile(r"Task exception was never retrieved")
_STOP_ERRORS = ("KeyboardInterrupt", "BrokenPipeError")
_BEFORE_THE_PROGRAM = re.compile(r"^(?:\w+=[^\s(]* )*(?:/\S+/)?")  # variables, and the program's folder
_LONGEST_COMMAND = 60


class Uncaught(NamedTuple):
    account: str  # completes "it ..."
    exit_code: int | None
    error: logged.Failure | None
    unlogged_text: str = ""  # its traceback, if the launch sent that somewhere other than the log


def uncaught_in_commands(hidden: Sequence[HiddenFailure], log: logged.Scan, shows_health: bool) -> list[Uncaught]:
    """Returns the hidden failures that count. One that may have been handled is excused by the sign of health."""
    found = []
    for failure in hidden:
        if failure.may_be_handled and shows_health:
            continue
        chain = logged.find_failures(failure.traceback)
        error = logged.root_cause(chain)
        in_log = _counterpart(error, log.failures) if error else None
        # A program that kept its subprocess's output to itself, or said that it carries on, has handled the error.
        if failure.is_subprocess and (in_log is None or in_log.role in ("survived", "handled", "harmless")):
            continue
        if error and not in_log:
            found.append(Uncaught(_account(failure), failure.exit_code, error._replace(line=0), failure.traceback))
        else:
            found.append(Uncaught(_account(failure), failure.exit_code, in_log))
    return found


def uncaught_in_workers(log: logged.Scan) -> list[Uncaught]:
    """Returns the logged errors that ended a thread, a worker process or an asyncio task."""
    found = []
    for error in log.failures:
        if error.frames and error.role != "harmless" and error.type not in _STOP_ERRORS:
            if error.frames[0] == _THREAD_START:
                found.append(Uncaught("had an uncaught error in a thread", None, error))
            elif error.frames[0] == _WORKER_START:
                found.append(Uncaught("had an uncaught error in a worker process", None, error))
    if notice := _FORGOTTEN_TASK.search(log.output):
        line = log.output.count("\n", 0, notice.start())
        in_task = next((each for each in log.failures if each.line > line and each.frames), None)
        # Clients leave tasks behind that only find their connection or their loop closed.
        if in_task and in_task.role in ("cause", "survived"):
            found.append(Uncaught("had an uncaught error in an asyncio task", None, in_task))
    return found


def _counterpart(error: logged.Failure, failures: Sequence[logged.Failure]) -> logged.Failure | None:
    """Returns the same error as the log has it. There, later output may have been read as part of its message."""
    headline = error.message.partition("\n")[0]
    same = (each for each in reversed(failures) if each.type == error.type and each.message.startswith(headline))
    return next(same, None)


def _account(failure: HiddenFailure) -> str:
    if not failure.command:
        return "started a Python subprocess that ended with an uncaught error"
    command = _BEFORE_THE_PROGRAM.sub("", " ".join(failure.command.split()))
    if len(command) > _LONGEST_COMMAND:
        command = command[: _LONGEST_COMMAND - 3] + "..."
    return f"ran `{command}`, which exited with code {failure.exit_code}"
