"""Checks that a change reached the program: its variables had their values, and its packages were the ones imported."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Iterator, NamedTuple, Sequence

from .job import ChangeSpec
from .python_hook import UNSET
from .tracing import TraceRecord, pythons_started_by_a_shell, records_of_kind, site_folders
from .workdir import read_scripts

# Some packages install these by mistake, and a scenario may well have its own.
_COMMON_NAMES = ("test", "tests", "example", "examples", "docs", "benchmarks", "scripts", "tools", "utils")
_TOP_LEVEL_MODULE = r"(?m)^(\w+)(?:/__init__\.py|\.py|(?:\.[\w-]+)?\.so),"  # in a package's RECORD


class _Package(NamedTuple):
    version: str
    folder: str  # its site-packages
    metadata: str  # the name of its dist-info folder


class ChangeCheck:
    """Checks one change against the traces of a run. Create it before the launch, which may install packages.

    Pass its `variables` and `modules` to `Tracing.install`.
    """

    def __init__(self, change: ChangeSpec, launch: str, workdir: str) -> None:
        self._launch = launch
        self._workdir = workdir
        self._wanted = change["env"]
        self._packages = _installed_packages(change["packages"])
        self._package_modules: dict[str, list[str]] = {}
        self._module_folders: dict[str, str] = {}  # where each changed module should be imported from
        for name, package in self._packages.items():
            self._package_modules[name] = _top_level_modules(name, package)
            for module in self._package_modules[name]:
                self._module_folders[module] = package.folder
        for module in change["patched"]:
            folder = _site_folder_with(module)
            if folder:
                self._module_folders[module] = folder
        self.variables = list(self._wanted)
        self.modules = list(self._module_folders)

    def causes_of_no_effect(self, launch: Sequence[TraceRecord], probes: Sequence[TraceRecord]) -> list[str]:
        """Returns a phrase for each part of the change that did not take effect, given the traces of the run."""
        return [*self._overridden(launch), *self._shadowed([*launch, *probes]), *self._replaced()]

    def unimported(self, trace: Sequence[TraceRecord]) -> list[str]:
        """Returns the pinned packages that Python ran without importing."""
        if not records_of_kind(trace, "python"):
            return []
        imported = {record.fields[0] for record in records_of_kind(trace, "import")}
        return [name for name, modules in self._package_modules.items() if modules and imported.isdisjoint(modules)]

    def overridden_for_the_failure(self, trace: Sequence[TraceRecord]) -> list[str]:
        """Returns a phrase for each variable that the failing program lacked, though another may have had it."""
        program = _failing_program(trace)
        if program is None or not self._wanted:
            return []
        started_by, script, *values_at_start = program.fields
        ends = [record for record in records_of_kind(trace, "variables") if record.pid == program.pid]
        scripts = list(read_scripts(self._workdir, (".py",)))
        causes = []
        for index, (name, wanted) in enumerate(self._wanted.items()):
            at_start = values_at_start[index]
            if started_by == "shell" and not _has_value(at_start, wanted):
                causes.append(_describe_override("the launch", name, at_start))
                continue
            # A library may change a variable once it has read it. Only a script that names one means to override it.
            if not any(name in text for text in scripts):
                continue
            later = ends[0].fields[index] if ends else _assigned_in_script(script, name)
            value = later or at_start
            if not _has_value(value, wanted):
                causes.append(_describe_override("a script", name, value))
        return causes

    def _overridden(self, trace: Sequence[TraceRecord]) -> Iterator[str]:
        """Yields a phrase for each variable that no program got."""
        starts = pythons_started_by_a_shell(trace)
        commands = [record.fields[-1] for record in records_of_kind(trace, "command")]
        if not commands:  # a launch that is a single command is not traced
            commands = [self._launch]
        for index, (name, wanted) in enumerate(self._wanted.items()):
            if starts:
                values = [start.fields[2 + index] for start in starts]
            else:
                values = [_assigned_in_shell(commands, name, wanted)]
            if not any(_has_value(value, wanted) for value in values):
                yield _describe_override("the launch", name, values[-1])
                continue
            assigned = self._assigned_by_every_script(trace, index)
            if assigned is not None and not _has_value(assigned, wanted):
                yield _describe_override("a script", name, assigned)

    def _assigned_by_every_script(self, trace: Sequence[TraceRecord], index: int) -> str | None:
        """Returns the value that the last main script gave a variable before reading it, if they all gave it one."""
        name = self.variables[index]
        values_at_end = {record.pid: record.fields[index] for record in records_of_kind(trace, "variables")}
        assigned = None
        for start in pythons_started_by_a_shell(trace):
            assigned = _assigned_in_script(start.fields[1], name)
            if assigned is None or values_at_end.get(start.pid, assigned) != assigned:
                return None
        return assigned

    def _shadowed(self, trace: Sequence[TraceRecord]) -> list[str]:
        """Returns a phrase for each changed module that was imported from somewhere else."""
        causes = {}
        for record in records_of_kind(trace, "import"):
            module, origin = record.fields
            if module not in self._module_folders:
                continue
            if origin.startswith(os.path.realpath(f"{self._module_folders[module]}/{module}")):
                continue
            if origin.startswith(self._workdir + "/"):
                origin = f"{os.path.relpath(origin, self._workdir)} in the scenario's folder"
            causes[module] = f"Python imported {module} from {origin}, not from the changed package"
        return list(causes.values())

    def _replaced(self) -> Iterator[str]:
        """Yields a phrase for each pinned package of which the launch installed another version."""
        afterwards = _installed_packages(list(self._packages))
        for name, before in self._packages.items():
            if name in afterwards and afterwards[name].version != before.version:
                yield f"the launch installed {name} {afterwards[name].version} in place of {before.version}"


def _installed_packages(names: Sequence[str]) -> dict[str, _Package]:
    """Returns those of the named packages that are installed."""
    if not names:
        return {}
    packages: dict[str, _Package] = {}
    for folder in site_folders():
        for entry in os.listdir(folder):
            match = re.fullmatch(r"(.+?)-([^-]+)\.dist-info", entry)
            if match and _canonical_name(match[1]) in names:
                packages.setdefault(_canonical_name(match[1]), _Package(match[2], folder, entry))
    return packages


def _canonical_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _top_level_modules(name: str, package: _Package) -> list[str]:
    """Returns the top-level modules of a package: the one of its own name if it has that, or else all."""
    try:
        with open(f"{package.folder}/{package.metadata}/RECORD", errors="replace") as record:
            modules = sorted(set(re.findall(_TOP_LEVEL_MODULE, record.read())))
    except OSError:
        return []
    same_name = [module for module in modules if _canonical_name(module) == name]
    return same_name or [module for module in modules if module not in _COMMON_NAMES]


def _site_folder_with(module: str) -> str | None:
    if module in _COMMON_NAMES:
        return None
    for folder in site_folders():
        if os.path.isfile(f"{folder}/{module}/__init__.py") or os.path.isfile(f"{folder}/{module}.py"):
            return folder
    return None


def _failing_program(trace: Sequence[TraceRecord]) -> TraceRecord | None:
    """Returns the start of the last Python that failed, or else of the last that a shell started."""
    failed_pids = {record.pid for record in records_of_kind(trace, "failed")}
    failed = [record for record in records_of_kind(trace, "python") if record.pid in failed_pids]
    candidates = failed or pythons_started_by_a_shell(trace)
    return candidates[-1] if candidates else None


def _describe_override(who: str, name: str, value: str) -> str:
    if value == UNSET:
        return f"{who} unsets {name}"
    return f"{who} sets {name} to {value[:80]!r}"


def _assigned_in_script(script: str, name: str) -> str | None:
    """Returns the text of a script's last `os.environ[NAME] = "text"`, unless it names the variable before any."""
    assignment = rf"""(?m)^[ \t]*os\.environ\[["']{name}["']\] *= *["']([^"'\n]*)["'] *(?:#.*)?$"""
    with suppress(OSError), open(script, errors="replace") as file:
        before, *rest = re.split(assignment, file.read())
        if rest and name not in before:  # or else it may have read the value first
            return str(rest[-2])
    return None


def _assigned_in_shell(commands: Sequence[str], name: str, initial: str | None) -> str:
    """Returns the variable's value after the shell's commands, for a launch that runs no Python."""
    value = UNSET if initial is None else initial
    for command in commands:
        assignment = re.match(rf"(?:export |env |\w+=\S* )*{name}=[\"']?([^\s\"'$`]*)[\"']?(?: |$)", command)
        if assignment:
            value = assignment[1]
        elif re.match(rf"(?:unset(?: \w+)*|env -u) {name}\b", command):
            value = UNSET
    return value


def _has_value(actual: str, wanted: str | None) -> bool:
    """Returns whether a variable has the wanted value. A launch may add to a list, as in `PATH=bin:$PATH`."""
    if wanted is None:
        return actual == UNSET
    if actual == wanted:
        return True
    if not wanted:
        return False
    is_in_a_path = not wanted.isdigit() and f":{wanted}:" in f":{actual}:"
    is_among_words = f" {wanted} " in f" {actual} "
    return is_in_a_path or is_among_words
