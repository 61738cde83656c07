"""Works out from a trace which commands the shells ran, and how each ended.

bash writes a record before each simple command. That record holds the exit codes of what came before it.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Sequence

from .tracing import Record

IN_A_SUBSHELL = "( a list of commands )"
_HEADS = ("for ", "case ", "select ", "eval ")  # these have a record, but leave the exit codes as they were


class Step(NamedTuple):
    """One command that a shell ran."""

    command: str
    began: int  # positions in the trace
    ended: int
    status: int | None = None  # None if it is not known, or the command still runs
    job: str = ""  # its process id, if it was put in the background
    readers: tuple[str, ...] = ()  # the commands after it in its pipeline
    following: str = ""  # the next command that its shell ran
    callers: tuple[str, ...] = ()  # the calls of the functions and sourced files that it is in
    script: str = ""  # the file that has it, if any
    is_in_a_job: bool = False  # its whole shell runs in the background


class _Moment(NamedTuple):
    """The state of a shell just before a command, or at its end."""

    position: int
    status: int
    statuses: tuple[int, ...]  # of the members of the last pipeline
    last_job: str
    last_argument: str  # `$_`, which only a plain command in the foreground changes
    command: str  # empty at the end
    callers: tuple[str, ...] = ()
    is_head: bool = False  # it has no exit code of its own: it opens a loop, or enters or leaves a function
    subshell: str = ""  # the last command of a subshell that ran since the moment before
    script: str = ""


def shell_steps(trace: Sequence[Record]) -> list[Step]:
    """Returns the steps of all shells and subshells, in the order in which they began."""
    by_process: dict[str, list[Record]] = {}
    for record in trace:
        if record.kind in ("command", "return", "exit"):
            by_process.setdefault(record.pid, []).append(record)
    jobs = {record.fields[2] for records in by_process.values() for record in records}
    # For each shell, where its subshells in the foreground began, with their last commands.
    subshells: dict[str, dict[int, str]] = {}
    for pid, records in by_process.items():
        shell, _, level = records[0].fields[3].partition(":")
        if pid not in jobs and level.isdecimal():
            subshells.setdefault(f"{shell}:{int(level) - 1}", {})[records[0].position] = records[-1].fields[-1]
    steps = []
    for pid, records in by_process.items():
        moments = _moments(records, subshells.get(records[0].fields[3], {}))
        steps += [step._replace(is_in_a_job=pid in jobs) for step in _steps(moments, len(trace))]
    return sorted(steps, key=lambda step: step.began)


def _moments(records: Sequence[Record], subshells: dict[int, str]) -> list[_Moment]:
    moments: list[_Moment] = []
    callers: list[str] = []
    outermost = min(int(record.fields[4]) for record in records)
    for record, following in zip(records, [*records[1:], None]):
        status, statuses, last_job, shell, depth, script, last_argument, command = record.fields
        if record.kind == "command" and following and following.kind != "command":
            continue  # bash also announces the command of the trap
        if not moments and shell.startswith(f"{record.pid}:"):
            began = min([record.position, *subshells]) - 1
            moments.append(_Moment(began, 0, (), "", "\0", ":"))  # in case a job was started first
        del callers[max(0, int(depth) - outermost) :]
        # bash announces a function twice: where it is called, and as it is entered.
        is_call = following is not None and int(following.fields[4]) > int(depth)
        is_head = record.kind == "return" or is_call or callers[-1:] == [command] or command.startswith(_HEADS)
        since = range(moments[-1].position + 1, record.position) if moments else ()
        subshell = next((subshells[position] for position in since if position in subshells), "")
        codes = tuple(int(code) for code in re.findall(r"\d+", statuses))
        text = {"command": command, "return": "return", "exit": ""}[record.kind]
        state = (record.position, int(status), codes, last_job, last_argument)
        moments.append(_Moment(*state, text, tuple(callers), is_head, subshell, script))
        if is_call:
            callers.append(command)
    return moments


def _steps(moments: list[_Moment], trace_length: int) -> Iterator[Step]:
    """Goes backwards, as only the moment after a pipeline says how many of the commands before it were its members."""
    index = len(moments) - 1
    if moments[index].command:
        # It still runs, and so do the members of its pipeline before it, at which the shell's state was the same.
        while index > 0 and _state(moments[index - 1]) == _state(moments[index]) and not moments[index - 1].is_head:
            index -= 1
        yield from (Step(each.command, each.position, trace_length, script=each.script) for each in moments[index:])
    while index > 0:
        after = moments[index]
        last = moments[index - 1]
        started_job = after.last_job != last.last_job and not re.search(r"[<>]\(", last.command)
        if started_job and after.last_argument == last.last_argument and not last.is_head:
            yield Step(last.command, last.position, trace_length, job=after.last_job)
            index -= 1
            continue
        if started_job:
            yield Step(IN_A_SUBSHELL, after.position, trace_length, job=after.last_job)
        members = _members(moments, index)
        if not last.is_head:
            yield from _foreground_steps(members, after)
        index -= len(members)


def _state(moment: _Moment) -> tuple[object, ...]:
    return moment.statuses, moment.last_job, moment.last_argument


def _members(moments: list[_Moment], end: int) -> list[_Moment]:
    """Returns the commands of the pipeline that ended at `end`. The shell's state is the same before each of them."""
    last = moments[end - 1]
    members = [last]
    for moment in reversed(moments[max(0, end - len(moments[end].statuses)) : end - 1]):
        if (
            last.is_head
            or moment.is_head
            or (moment.statuses, moment.last_argument) != (last.statuses, last.last_argument)
        ):
            break
        members.insert(0, moment)
    return members


def _foreground_steps(members: list[_Moment], after: _Moment) -> Iterator[Step]:
    commands = [member.command for member in members]
    began = members[0].position
    subshell = after.subshell or members[0].subshell
    if len(after.statuses) == len(commands) + 1 and subshell and commands[-1].startswith(("tee", "cat", "tail")):
        commands.insert(0, subshell)  # as in `(cd models && ./run) | tee log`
    # A subshell after the command has replaced its exit code. One in its own arguments has not.
    was_replaced = bool(after.subshell) and len(commands) == 1 and not re.search(r"\$\(|`|[<>]\(", commands[0])
    was_passed_on = not after.command and after.status != 0  # the shell made this failure its own exit code
    if was_replaced or was_passed_on or len(after.statuses) != len(commands):
        yield from (Step(command, began, after.position) for command in commands)
        return
    for place, (command, status) in enumerate(zip(commands, after.statuses)):
        readers = tuple(commands[place + 1 :])
        yield Step(
            command, began, after.position, status, "", readers, after.command, members[0].callers, members[0].script
        )
