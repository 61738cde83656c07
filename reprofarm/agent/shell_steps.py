"""Works out from a trace which commands the shells ran, and how each ended.

bash writes a record before each simple command. That record holds the exit codes of what came before it.
"""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple, Sequence

from .tracing import TraceRecord

IN_A_SUBSHELL = "( a list of commands )"
# These have a record, but leave the exit codes as they were.
_WITHOUT_STATUS = ("for ", "case ", "select ", "eval ")


class ShellStep(NamedTuple):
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

    @property
    def is_in_the_foreground(self) -> bool:
        """Whether it is neither a job nor a part of one."""
        return not (self.job or self.is_in_a_job)


class _ShellRecord(NamedTuple):
    """A `command`, `return` or `exit` record of the trace, with its fields parsed."""

    position: int
    kind: str
    pid: str
    status: int  # `$?`
    statuses: tuple[int, ...]  # PIPESTATUS
    last_job: str  # `$!`
    shell: str  # the process id of the main shell and the level of the subshell, as `PID:LEVEL`
    depth: int  # of functions and sourced files
    script: str
    last_argument: str  # `$_`
    command: str


class _Snapshot(NamedTuple):
    """The state of a shell just before a command, or at its end."""

    position: int
    status: int
    statuses: tuple[int, ...]  # of the members of the last pipeline
    last_job: str
    last_argument: str  # `$_`, which only a plain command in the foreground changes
    command: str  # empty at the end
    callers: tuple[str, ...] = ()
    has_no_status: bool = False  # the command opens a loop, or enters or leaves a function
    subshell: str = ""  # the last command of a subshell that ran since the snapshot before
    script: str = ""


def shell_steps(trace: Sequence[TraceRecord]) -> list[ShellStep]:
    """Returns the steps of all shells and subshells, in the order in which they began."""
    by_process: dict[str, list[_ShellRecord]] = {}
    jobs = set()
    for trace_record in trace:
        if trace_record.kind in ("command", "return", "exit"):
            record = _parse(trace_record)
            by_process.setdefault(record.pid, []).append(record)
            jobs.add(record.last_job)
    subshells = _foreground_subshells(by_process, jobs)
    steps = []
    for pid, records in by_process.items():
        snapshots = _snapshots(records, subshells.get(records[0].shell, {}))
        steps += [step._replace(is_in_a_job=pid in jobs) for step in _steps(snapshots, len(trace))]
    return sorted(steps, key=lambda step: step.began)


def _parse(record: TraceRecord) -> _ShellRecord:
    status, statuses, last_job, shell, depth, script, last_argument, command = record.fields
    return _ShellRecord(
        position=record.position,
        kind=record.kind,
        pid=record.pid,
        status=int(status),
        statuses=tuple(int(code) for code in re.findall(r"\d+", statuses)),
        last_job=last_job,
        shell=shell,
        depth=int(depth),
        script=script,
        last_argument=last_argument,
        command=command,
    )


def _foreground_subshells(by_process: dict[str, list[_ShellRecord]], jobs: set[str]) -> dict[str, dict[int, str]]:
    """Returns the subshells that each shell ran in the foreground: where each began, and its last command."""
    subshells: dict[str, dict[int, str]] = {}
    for pid, records in by_process.items():
        main_pid, _, level = records[0].shell.partition(":")
        if pid not in jobs and level.isdecimal():
            parent = f"{main_pid}:{int(level) - 1}"
            subshells.setdefault(parent, {})[records[0].position] = records[-1].command
    return subshells


def _snapshots(records: Sequence[_ShellRecord], subshells: dict[int, str]) -> list[_Snapshot]:
    """Returns the snapshots of one shell process."""
    snapshots: list[_Snapshot] = []
    callers: list[str] = []
    outermost_depth = min(record.depth for record in records)
    for record, following in zip(records, [*records[1:], None]):
        if record.kind == "command" and following and following.kind != "command":
            continue  # bash also reports the command of the RETURN or EXIT trap
        is_main_shell = record.shell.startswith(f"{record.pid}:")
        if is_main_shell and not snapshots:
            # An empty first command, so that a job or a subshell that was started before any record is noticed.
            began = min([record.position, *subshells]) - 1
            snapshots.append(_Snapshot(began, status=0, statuses=(), last_job="", last_argument="\0", command=":"))
        del callers[max(0, record.depth - outermost_depth) :]
        # bash reports a function twice: where it is called, and as it is entered.
        is_call = following is not None and following.depth > record.depth
        is_entry = callers[-1:] == [record.command]
        has_no_status = record.kind == "return" or is_call or is_entry or record.command.startswith(_WITHOUT_STATUS)
        subshell = ""
        if snapshots:
            subshell = _first_subshell_between(snapshots[-1].position, record.position, subshells)
        snapshot = _Snapshot(
            position=record.position,
            status=record.status,
            statuses=record.statuses,
            last_job=record.last_job,
            last_argument=record.last_argument,
            command={"command": record.command, "return": "return", "exit": ""}[record.kind],
            callers=tuple(callers),
            has_no_status=has_no_status,
            subshell=subshell,
            script=record.script,
        )
        snapshots.append(snapshot)
        if is_call:
            callers.append(record.command)
    return snapshots


def _first_subshell_between(start: int, end: int, subshells: dict[int, str]) -> str:
    for position in range(start + 1, end):
        if position in subshells:
            return subshells[position]
    return ""


def _steps(snapshots: list[_Snapshot], trace_length: int) -> Iterator[ShellStep]:
    """Yields the steps of one shell process.

    It goes backwards, since only the snapshot after a pipeline says how many commands the pipeline had.
    """
    index = len(snapshots) - 1
    if snapshots[index].command:
        # The last command still runs, and so do the members of its pipeline before it.
        while index > 0 and _is_in_the_same_running_pipeline(snapshots[index - 1], snapshots[index]):
            index -= 1
        for running in snapshots[index:]:
            yield ShellStep(running.command, running.position, trace_length, script=running.script)
    while index > 0:
        before = snapshots[index - 1]
        after = snapshots[index]
        has_process_substitution = re.search(r"[<>]\(", before.command)  # which changes `$!` too
        started_job = after.last_job != before.last_job and not has_process_substitution
        if started_job and after.last_argument == before.last_argument and not before.has_no_status:
            yield ShellStep(before.command, before.position, trace_length, job=after.last_job)
            index -= 1
            continue
        if started_job:
            yield ShellStep(IN_A_SUBSHELL, after.position, trace_length, job=after.last_job)
        members = _pipeline_members(snapshots, index)
        if not before.has_no_status:
            yield from _foreground_steps(members, after)
        index -= len(members)


def _is_in_the_same_running_pipeline(earlier: _Snapshot, later: _Snapshot) -> bool:
    return not earlier.has_no_status and _nothing_ended_between(earlier, later) and earlier.last_job == later.last_job


def _nothing_ended_between(earlier: _Snapshot, later: _Snapshot) -> bool:
    """Returns whether the shell's state is the same, as it is before each member of one pipeline."""
    return earlier.statuses == later.statuses and earlier.last_argument == later.last_argument


def _pipeline_members(snapshots: list[_Snapshot], end: int) -> list[_Snapshot]:
    """Returns the snapshots before the commands of the pipeline that ended at the index `end`."""
    last = snapshots[end - 1]
    members = [last]
    if last.has_no_status:
        return members
    earliest = max(0, end - len(snapshots[end].statuses))
    for snapshot in reversed(snapshots[earliest : end - 1]):
        if snapshot.has_no_status or not _nothing_ended_between(snapshot, last):
            break
        members.insert(0, snapshot)
    return members


def _foreground_steps(members: list[_Snapshot], after: _Snapshot) -> Iterator[ShellStep]:
    """Yields a step for each command of a pipeline, with its exit code if that is known."""
    first = members[0]
    commands = [member.command for member in members]
    subshell = after.subshell or first.subshell
    if len(after.statuses) == len(commands) + 1 and subshell and commands[-1].startswith(("tee", "cat", "tail")):
        commands.insert(0, subshell)  # as in `(cd models && ./run) | tee log`
    # A subshell after the command has replaced its exit code. One in its own arguments has not.
    was_replaced = bool(after.subshell) and len(commands) == 1 and not re.search(r"\$\(|`|[<>]\(", commands[0])
    was_passed_on = not after.command and after.status != 0  # the shell made this failure its own exit code
    if was_replaced or was_passed_on or len(after.statuses) != len(commands):
        for command in commands:
            yield ShellStep(command, first.position, after.position)
        return
    for index, (command, status) in enumerate(zip(commands, after.statuses)):
        yield ShellStep(
            command,
            began=first.position,
            ended=after.position,
            status=status,
            readers=tuple(commands[index + 1 :]),
            following=after.command,
            callers=first.callers,
            script=first.script,
        )
