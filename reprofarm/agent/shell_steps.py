"""Works out from a trace which commands the shells ran, and how each ended.

bash writes a record before each simple command. That record holds the exit codes of what came before it.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Sequence

from .tracing import Record

IN_A_SUBSHELL = "( a list of commands )"
_SHELL_RECORDS = ("command", "error", "exit")
_HEADS = ("for ", "case ", "select ")  # these have a record, but leave the exit codes as they were


class Step(NamedTuple):
    """One command that a shell ran."""

    command: str
    began: int  # positions in the trace
    ended: int
    status: int | None = None  # None if it is not known, or the command still runs
    job: str = ""  # its process id, if it was put in the background
    is_checked: bool = False  # the shell acted on its failure, as with `if` and `||`
    is_piped_to_head: bool = False


class _Moment(NamedTuple):
    """The state of a shell just before a command, or at its end."""

    position: int
    status: int
    statuses: tuple[int, ...]  # of the members of the last pipeline
    last_job: str
    last_argument: str  # `$_`, which only a plain command in the foreground changes
    command: str  # empty at the end
    follows_error: bool = False  # the ERR trap ran, so the shell did not check the failure before it


def shell_steps(trace: Sequence[Record]) -> list[Step]:
    """Returns the steps of all shells, in the order in which they began."""
    by_shell: dict[str, list[Record]] = {}
    for record in trace:
        if record.kind in _SHELL_RECORDS:
            by_shell.setdefault(record.pid, []).append(record)
    steps = [step for records in by_shell.values() for step in _steps(_moments(records), len(trace))]
    return sorted(steps, key=lambda step: step.began)


def _moments(records: Sequence[Record]) -> list[_Moment]:
    moments = [_Moment(records[0].position - 1, 0, (), "", "\0", ":")]
    follows_error = False
    for record, following in zip(records, [*records[1:], None]):
        status, statuses, last_job, last_argument, command = record.fields
        if record.kind == "command" and following and following.kind != "command":
            continue  # bash also announces the command of a trap
        if record.kind == "error":
            follows_error = True
            if command != moments[-1].command:  # a subshell, which had no record, and replaced the earlier exit code
                moments.append(_Moment(record.position, 0, (), last_job, last_argument, command))
            continue
        codes = tuple(int(code) for code in re.findall(r"\d+", statuses))
        text = command if record.kind == "command" else ""
        moments.append(_Moment(record.position, int(status), codes, last_job, last_argument, text, follows_error))
        follows_error = False
    return moments


def _steps(moments: list[_Moment], trace_length: int) -> Iterator[Step]:
    """Goes backwards, as only the moment after a pipeline says how many of the commands before it were its members."""
    index = len(moments) - 1
    if moments[index].command:
        yield Step(moments[index].command, moments[index].position, trace_length)
    while index > 0:
        after = moments[index]
        last = moments[index - 1]
        started_job = after.last_job != last.last_job and not re.search(r"[<>]\(", last.command)
        if started_job and after.last_argument == last.last_argument:
            yield Step(last.command, last.position, trace_length, job=after.last_job)
            index -= 1
            continue
        if started_job:
            yield Step(IN_A_SUBSHELL, after.position, trace_length, job=after.last_job)
        members = _members(moments, index)
        yield from _foreground_steps(members, after, is_last=index == len(moments) - 1)
        index -= len(members)


def _members(moments: list[_Moment], end: int) -> list[_Moment]:
    """Returns the commands of the pipeline that ended at `end`. The shell's state is the same before each of them."""
    last = moments[end - 1]
    members = [last]
    if last.command.startswith(_HEADS):
        return members
    for moment in reversed(moments[max(0, end - len(moments[end].statuses)) : end - 1]):
        if (moment.statuses, moment.last_argument) != (last.statuses, last.last_argument):
            break
        members.insert(0, moment)
    return members


def _foreground_steps(members: list[_Moment], after: _Moment, is_last: bool) -> Iterator[Step]:
    commands = [member.command for member in members]
    began = members[0].position
    if len(after.statuses) > len(commands) and commands[-1].startswith("tee"):
        commands.insert(0, IN_A_SUBSHELL)
    if len(after.statuses) != len(commands) or commands[0].startswith(_HEADS):
        yield from (Step(command, began, after.position) for command in commands)
        return
    if is_last and not after.command and after.status:
        return  # the shell passed this failure on as its own exit code
    is_checked = _is_checked(after)
    for place, (command, status) in enumerate(zip(commands, after.statuses)):
        to_head = any(later.startswith(("head", "grep -q", "grep -m")) for later in commands[place + 1 :])
        yield Step(command, began, after.position, status, "", is_checked, to_head)


def _is_checked(after: _Moment) -> bool:
    """Whether the shell acted on the failure before this moment: in a condition, with `&&` or `||`, or by `$?`."""
    has_failed = bool(after.status or after.statuses[-1])
    reads_status = "$?" in after.command or "PIPESTATUS" in after.command
    return (has_failed and not after.follows_error) or (reads_status and not after.command.startswith("echo"))
