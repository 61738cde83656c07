"""The program behind `./invoke` and `reprofarm`.

invoke's own parser exits 1 for bad usage, takes `--help` for a scenario's name, refuses optional positional
arguments, and lets its own flags such as `--dry` pass for a task's. So a task's arguments go through argparse.
"""

import argparse
import atexit
import gc
import inspect
import io
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from invoke.collection import Collection
from invoke.exceptions import Exit
from invoke.program import Program
from invoke.tasks import Task

from reprofarm import VERSION
from reprofarm.cli.command import reporting_errors
from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted, suggestion


class FarmProgram(Program):
    def run(self, argv: list[str] | None = None, exit: bool = True) -> None:
        words = (sys.argv if argv is None else argv)[1:]
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            with reporting_errors("--json" in words):
                task, arguments = self._parse(words)
            task.body(None, **arguments)
        except Exit as ending:
            if exit:
                sys.exit(ending.code)

    def _parse(self, words: Sequence[str]) -> tuple[Task[Any], dict[str, Any]]:
        assert self.namespace is not None
        tasks = self.namespace.tasks
        name, *rest = words or ["--help"]
        if name == "--verbose":
            task, arguments = self._parse(rest)
            return task, {**arguments, "verbose": True}
        if name in ("--help", "-h", "help", "--list", "-l"):
            return self._parse([rest[0], "--help"]) if rest else self._list_tasks()
        if name == "--complete":
            from reprofarm.cli.completion import offers

            sys.stdout.writelines(f"{word}\n" for word in offers(tasks, rest))
            sys.exit(0)
        if name in ("--version", "-V"):
            print(f"reprofarm {VERSION}")
            sys.exit(0)
        if name not in tasks:
            raise BadInput(f"there is no task {quoted(name)}; {suggestion(name, tasks)}")
        return tasks[name], vars(_parser(f"{self.binary} {name}", tasks[name]).parse_args(rest))

    def _list_tasks(self) -> NoReturn:
        assert self.namespace is not None
        print(f"usage: {self.binary} TASK [--help] [--json] [--verbose] ...\n")
        for name, task in self.namespace.tasks.items():
            print(f"  {name:12}{(inspect.getdoc(task.body) or '').splitlines()[0]}")
        print(f"\n`{self.binary} TASK --help` gives a task's flags and an example.")
        sys.exit(0)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see `{self.prog} --help`")


def _parser(prog: str, task: Task[Any]) -> _Parser:
    layout = argparse.RawDescriptionHelpFormatter
    about = (inspect.getdoc(task.body) or "").replace("Example: ", f"Example: {prog.rpartition(' ')[0]} ")
    parser = _Parser(prog, description=about, formatter_class=layout, allow_abbrev=False)
    for name, parameter in list(inspect.signature(task.body).parameters.items())[1:]:
        default, told = parameter.default, task.help[name].replace("%", "%%")
        if parameter.kind is not parameter.KEYWORD_ONLY:
            optional: dict[str, Any] = {} if default is parameter.empty else {"nargs": "?", "default": default}
            parser.add_argument(name, metavar=name.upper(), help=told, **optional)
        else:
            parser.add_argument(f"--{name.replace('_', '-')}", help=told, **_flag_kind(parameter))
    return parser


def _flag_kind(parameter: inspect.Parameter) -> dict[str, Any]:
    default = parameter.default
    if default is False:
        return {"action": "store_true"}
    if default == ():
        return {"action": "append", "default": []}
    is_number = isinstance(default, int) or parameter.annotation == int | None
    return {"default": default, "type": int if is_number else str}


def main(namespace: Collection | None = None, binary: str = "reprofarm") -> None:
    from reprofarm.cli.collection import collection

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)  # collecting every module on the way out would take a tenth of a short run
    FarmProgram(namespace=namespace or collection(), binary=binary).run()
