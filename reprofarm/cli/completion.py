"""Shell completion, through argcomplete. A shell's script only asks the program, so it never falls behind it."""

import argparse
import io
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from argcomplete.completers import SuppressCompleter
from argcomplete.finders import CompletionFinder
from argcomplete.shell_integration import shellcode

from reprofarm.cli.command import COMMON_FLAGS, TaskDefinition, checkout_launcher
from reprofarm.errors import BadInput
from reprofarm.scenario.workspace import Workspace

_SHELLS = ("bash", "zsh", "fish")
_FIXED_VALUES = {"shell": _SHELLS, "kind": ("scenario", "pool"), "lang": ("en", "zh")}
_WORKSPACE_PARAMETERS = ("name", "select", "runner", "stack", "setup", "fix")


def script_for(shell: str) -> str:
    """Returns the script that makes a shell complete `reprofarm`, or this checkout's `./invoke` if that is running."""
    if shell not in _SHELLS:
        raise BadInput("there is completion for bash, zsh and fish", hint="name one")
    launcher = checkout_launcher()
    if launcher is None:
        return shellcode(["reprofarm"], shell=shell, argcomplete_script="reprofarm")

    # A tab must not run whatever ./invoke another folder has, so the script names this one by its whole path.
    if shell == "fish":
        return shellcode(["invoke"], shell=shell, argcomplete_script=launcher)
    # For these two, argcomplete would not quote a path, and would make it a part of a function's name.
    typed = "./invoke" if shell == "bash" else "invoke"
    script = shellcode([typed], shell=shell, argcomplete_script="_reprofarm_launcher")
    compdef_line, _, rest = script.partition("\n")  # zsh wants it first
    return f'{compdef_line}\n_reprofarm_launcher() {{ {launcher} "$@"; }}\n{rest}'


def complete(tasks: Sequence[TaskDefinition], words: Sequence[str]) -> NoReturn:
    """Answers a shell that asks what the word under the cursor could become, and exits."""
    parser = _whole_parser(tasks)
    if words[:1] == ["--complete"]:
        _complete_for_saved_script(parser, words[1:])
    else:
        CompletionFinder()(parser, always_complete_options=False)
    sys.exit(0)


def _complete_for_saved_script(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Answers `--complete WORDS` with one offer a line. The scripts that version 0.2 printed call it."""
    # bash splits --flag=value into three words, and leaves its backslashes in.
    *before, current = [word.replace("\\", "") for word in words] or [""]
    line = shlex.join(["reprofarm", *(word for word in before if word != "=")]) + " "
    if current not in ("", "="):
        line += shlex.quote(current)
    # As fish, since for that shell argcomplete does not escape its offers.
    os.environ.update(_ARGCOMPLETE="1", _ARGCOMPLETE_SHELL="fish", _ARGCOMPLETE_IFS="\n")
    os.environ.update(COMP_LINE=line, COMP_POINT=str(len(line)))
    offers = io.StringIO()
    CompletionFinder()(
        parser,
        always_complete_options=False,
        append_space=False,
        default_completer=SuppressCompleter(),  # those scripts complete the names of files themselves
        output_stream=offers,
        exit_method=lambda code: None,
    )
    for offer in offers.getvalue().splitlines():
        print(offer)


def _whole_parser(tasks: Sequence[TaskDefinition]) -> argparse.ArgumentParser:
    """Builds one parser for all the tasks, which is what argcomplete works on."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--version", action="store_true", help="Print the version.")
    parser.add_argument("--verbose", action="store_true", help=COMMON_FLAGS["verbose"])
    subparsers = parser.add_subparsers()
    for task in tasks:
        subparser = subparsers.add_parser(task.name, help=task.summary, allow_abbrev=False)
        for action in task.add_arguments(subparser):
            if action.dest in _FIXED_VALUES or action.dest in _WORKSPACE_PARAMETERS:
                action.completer = _offer_values  # type: ignore[attr-defined]
    help_parser = subparsers.add_parser("help", help="Show a task's flags and an example.")
    help_parser.add_argument("task", choices=[task.name for task in tasks])
    return parser


def _offer_values(*, action: argparse.Action, parsed_args: argparse.Namespace, **_: Any) -> list[str]:
    """Returns the values that an argument can take. argcomplete keeps those that fit what is typed."""
    if action.dest in _FIXED_VALUES:
        return list(_FIXED_VALUES[action.dest])
    try:
        names = _names_in_workspace(action.dest, getattr(parsed_args, "name", None))
    except BadInput:
        return []
    return [name for name in names if name.isprintable()]  # a folder's name may hold control codes


def _names_in_workspace(parameter: str, scenario_name: str | None) -> Iterable[str]:
    workspace = Workspace.find()
    if parameter in ("name", "select"):
        return workspace.names()
    if parameter == "runner":
        return [runner.name for runner in workspace.pool().runners]
    if parameter == "stack":
        return workspace.pool().stacks
    if scenario_name is None:
        return []
    setups = workspace.scenario(scenario_name).setups
    if parameter == "setup":
        return [setup.name for setup in setups]
    return [fix for setup in setups for fix in setup.fixes]
