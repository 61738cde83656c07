"""Checks that a change reached the program: its variables had their values, and its packages were the ones imported."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .python_hook import UNSET
from .surroundings import read_scripts
from .tracing import Record, site_folders

# Some packages install these by mistake, and a scenario may well have its own.
_COMMON_NAMES = ("test", "tests", "example", "examples", "docs", "benchmarks", "scripts", "tools", "utils")
_TOP_LEVEL_MODULE = r"(?m)^(\w+)(?:/__init__\.py|\.py|(?:\.[\w-]+)?\.so),"


class Installed(NamedTuple):
    version: str
    folder: str  # its site-packages
    metadata: str  # the name of its dist-info folder


class Watch:
    """What one change is checked for. It is made before the launch, and asked afterwards."""

    def __init__(self, change: Mapping[str, Any], launch: str, workdir: str) -> None:
        self._launch = launch
        self._workdir = workdir
        self._given: dict[str, str | None] = change["env"]
        self._packages = _installed(change["packages"])
        self.variables = list(self._given)
        self._modules_of = {name: _modules(name, package) for name, package in self._packages.items()}
        self._homes = {module: self._packages[name].folder for name, own in self._modules_of.items() for module in own}
        for module in change["patched"]:
            if folder := _folder_that_has(module):
                self._homes[module] = folder
        self.modules = list(self._homes)

    def causes_of_no_effect(self, launch: Sequence[Record], probes: Sequence[Record]) -> list[str]:
        """Returns a phrase for each part of the change that did not take effect, given the traces of the run."""
        return [*self._overridden(launch), *self._shadowed([*launch, *probes]), *self._replaced()]

    def unimported(self, trace: Sequence[Record]) -> list[str]:
        """Returns the pinned packages that Python ran without importing."""
        if not any(record.kind == "python" for record in trace):
            return []
        imported = {record.fields[0] for record in trace if record.kind == "import"}
        return [name for name, modules in self._modules_of.items() if modules and imported.isdisjoint(modules)]

    def overridden_for_the_failure(self, trace: Sequence[Record]) -> list[str]:
        """Returns a phrase for each variable that the failing program lacked, though another may have had it.

        That program is the last Python that failed, or else the last that a shell started.
        """
        starts = [record for record in trace if record.kind == "python"]
        failed = {record.pid for record in trace if record.kind == "failed"}
        candidates = [each for each in starts if each.pid in failed] or _started_by_a_shell(trace)
        if not (candidates and self._given):
            return []
        program = candidates[-1]
        at_the_end = next((each for each in trace if each.kind == "variables" and each.pid == program.pid), None)
        scripts = list(read_scripts(self._workdir, (".py",)))
        causes = []
        for place, (name, given) in enumerate(self._given.items()):
            at_the_start = program.fields[2 + place]
            if program.fields[0] == "shell" and not _has_value(at_the_start, given):
                causes.append(_override("the launch", name, at_the_start))
            # A library may change a variable once it has read it. A script that names one means to override it.
            elif any(name in script for script in scripts):
                later = at_the_end.fields[place] if at_the_end else _assigned_in_script(program.fields[1], name)
                if not _has_value(later or at_the_start, given):
                    causes.append(_override("a script", name, later or at_the_start))
        return causes

    def _overridden(self, trace: Sequence[Record]) -> Iterator[str]:
        """Yields a phrase for each variable that no program got."""
        starts = _started_by_a_shell(trace)
        # A launch that is a single command is not traced.
        commands = [record.fields[-1] for record in trace if record.kind == "command"] or [self._launch]
        for place, (name, given) in enumerate(self._given.items()):
            values = [start.fields[2 + place] for start in starts]
            values = values or [_assigned_in_shell(commands, name, UNSET if given is None else given)]
            if not any(_has_value(value, given) for value in values):
                yield _override("the launch", name, values[-1])
            elif starts and (assigned := self._assigned_by_every_script(trace, place)) is not None:
                yield _override("a script", name, assigned)

    def _assigned_by_every_script(self, trace: Sequence[Record], place: int) -> str | None:
        """Returns the other value that each main script gave a variable before reading it, if they all did."""
        name = self.variables[place]
        at_the_end = {record.pid: record.fields[place] for record in trace if record.kind == "variables"}
        assigned = None
        for start in _started_by_a_shell(trace):
            assigned = _assigned_in_script(start.fields[1], name)
            if assigned is None or at_the_end.get(start.pid, assigned) != assigned:
                return None
        return None if assigned is None or _has_value(assigned, self._given[name]) else assigned

    def _shadowed(self, trace: Sequence[Record]) -> list[str]:
        causes = {}
        for record in trace:
            if record.kind != "import" or record.fields[0] not in self._homes:
                continue
            module, origin = record.fields
            if not origin.startswith(os.path.realpath(f"{self._homes[module]}/{module}")):
                if origin.startswith(self._workdir + "/"):
                    origin = f"{os.path.relpath(origin, self._workdir)} in the scenario's folder"
                causes[module] = f"Python imported {module} from {origin}, not from the changed package"
        return list(causes.values())

    def _replaced(self) -> Iterator[str]:
        afterwards = _installed(list(self._packages))
        for name, before in self._packages.items():
            if name in afterwards and afterwards[name].version != before.version:
                yield f"the launch installed {name} {afterwards[name].version} in place of {before.version}"


def _installed(names: Sequence[str]) -> dict[str, Installed]:
    """Returns those of the named packages that are installed."""
    found: dict[str, Installed] = {}
    for folder in site_folders() if names else ():
        for entry in os.listdir(folder):
            parts = re.fullmatch(r"(.+?)-([^-]+)\.dist-info", entry)
            if parts and _canonical(parts[1]) in names:
                found.setdefault(_canonical(parts[1]), Installed(parts[2], folder, entry))
    return found


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _modules(name: str, package: Installed) -> list[str]:
    """Returns the top-level modules of a package: the one of its own name if it has that, or else all."""
    with suppress(OSError), open(f"{package.folder}/{package.metadata}/RECORD", errors="replace") as record:
        modules = sorted(set(re.findall(_TOP_LEVEL_MODULE, record.read())))
        own = [module for module in modules if _canonical(module) == name]
        return own or [module for module in modules if module not in _COMMON_NAMES]
    return []


def _folder_that_has(module: str) -> str | None:
    for folder in site_folders() if module not in _COMMON_NAMES else ():
        if os.path.isfile(f"{folder}/{module}/__init__.py") or os.path.isfile(f"{folder}/{module}.py"):
            return folder
    return None


def _started_by_a_shell(trace: Sequence[Record]) -> list[Record]:
    return [record for record in trace if record.kind == "python" and record.fields[0] == "shell"]


def _override(culprit: str, name: str, value: str) -> str:
    return f"{culprit} unsets {name}" if value == UNSET else f"{culprit} sets {name} to {value[:80]!r}"


def _assigned_in_script(script: str, name: str) -> str | None:
    """Returns the text of a script's `os.environ[NAME] = "text"`, unless it names the variable before that."""
    assignment = rf"""(?m)^[ \t]*os\.environ\[["']{name}["']\] *= *["']([^"'\n]*)["'] *(?:#.*)?$"""
    with suppress(OSError), open(script, errors="replace") as file:
        before, *rest = re.split(assignment, file.read())
        if rest and name not in before:  # or else it may have read the value first
            return str(rest[-2])
    return None


def _assigned_in_shell(commands: Sequence[str], name: str, value: str) -> str:
    """Returns the value that the shell's commands last gave the variable, for a launch that runs no Python."""
    for command in commands:
        if assignment := re.match(rf"(?:export |env |\w+=\S* )*{name}=[\"']?([^\s\"'$`]*)[\"']?(?: |$)", command):
            value = assignment[1]
        elif re.match(rf"(?:unset(?: \w+)*|env -u) {name}\b", command):
            value = UNSET
    return value


def _has_value(actual: str, given: str | None) -> bool:
    """Whether the variable has the given value. A launch may add to a list, as in `PATH=bin:$PATH`."""
    if not given:
        return actual == (UNSET if given is None else "")
    return actual == given or (not given.isdigit() and f":{given}:" in f":{actual}:") or f" {given} " in f" {actual} "
