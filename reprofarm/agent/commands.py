"""Reads shell commands, to separate a scenario's work from housekeeping such as `cd`, `tee` and `rocm-smi`."""

from __future__ import annotations

import re
from typing import Iterable

# Their exit codes say nothing of the software under test, and one that is left running is no unfinished work.
_HOUSEKEEPING = """
    : . [ [[ alias break builtin cd continue declare disown echo exit export false hash jobs kill let local popd printf
    pushd pwd read readonly return set shift shopt source test trap true type ulimit umask unset wait
    awk basename cat chmod chown cp cut date df dirname du find free grep egrep head hostname id ip less ln ls lscpu
    lsof lspci mkdir mktemp mv netstat nproc pgrep pkill killall fuser printenv ps readlink rm rmdir sed seq sleep sort
    ss stat sync sysctl tail tar tee top touch tr ts uname uniq watch wc which whoami yes ldd ldconfig dmesg
    cmp column diff file jq md5sum nc ping sha256sum
    apt apt-get conda dpkg git module pip pip3 uv yum
    amd-smi hipconfig hy-smi nvidia-smi rocm-smi rocminfo
"""
HOUSEKEEPING = frozenset(_HOUSEKEEPING.split())
# These run the command that follows them.
_WRAPPERS = ("command", "env", "exec", "nice", "nohup", "numactl", "stdbuf", "sudo", "taskset", "time", "timeout")
_KEYWORDS = ("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac")
_SHELLS = ("bash", "sh", "dash", "zsh", "setsid")
# A word of a command, or a separator between commands.
_WORD = r"""(?:"(?:\\.|[^"\\])*"?|'[^']*'?|\$\([^)]*\)?|[<>]&|&>|\\.|[^\s;&|(){}"'\\]|(?<=\$)\{[^}]*\})+|[;&|]"""
# An option, a number or duration, a redirection, an assignment, or `!`.
_NOT_A_PROGRAM = r"-|\.?\d+[\d.,smh-]*$|\d*&?[<>]|\w+(?:\[.*\])?\+?=|!$"
_MOST_WORDS = 12
# A condition, a negation, or a substitution whose result is only printed.
_BEFORE_A_CHECK = r"(?:^|[\s;({'\"])(?:(?:if|elif|until|while|!) [^;]*|echo [^;]*\$\([^;)]*)$"
# A list of commands up to an `||`, or up to an `&&` that leaves a loop or a function.
_CHECKED_LIST = (
    r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|(?:&&|\|(?!\|))\s*|[<>]&|&>|[^;&|\n"'\\#])*?"""
    r"(?:\|\||&&\s*(?:\{[^}]*)?(?:break|continue|return|exit)\b)"
)


def programs(command: str) -> list[str]:
    """Returns the name of the program in each part of a command: `A=1 nohup ./run -x` gives `run`."""
    names: list[str] = []
    awaits_program = True
    words = re.findall(_WORD, command)
    for previous, word, following in zip(["", *words], words, [*words[1:], ""]):
        name = word.strip("\"'").rpartition("/")[2]
        if word in ";&|":
            awaits_program = True
        elif previous == "-m" and word == "pip" and names:
            names[-1] = word
        elif awaits_program and not _precedes_the_program(name, word, previous, following):
            if name == "uv" and following == "run":
                name = "uv run"
            names.append(name)
            awaits_program = False
    return names


def _precedes_the_program(name: str, word: str, previous: str, following: str) -> bool:
    """Returns whether a word at the start of a command is not yet its program."""
    if name in _WRAPPERS or name in _KEYWORDS or re.match(_NOT_A_PROGRAM, word) or previous in (">", "-u"):
        return True
    # With an option, `setsid` may fork and end before its program does, so then it counts as the program itself.
    return name == "setsid" and not following.startswith("-")


def is_work(command: str) -> bool:
    """Returns whether the command runs any program that is not housekeeping."""
    if command.startswith(("[[", "((", "for ", "case ", "select ", "ray stop")):
        return False
    return any(name not in HOUSEKEEPING for name in programs(command))


def has_work_after(command: str, scripts: Iterable[str]) -> bool:
    """Returns whether the first script that has the command has work after it."""
    for script in scripts:
        if command in script:
            rest = script.partition(command)[2].replace("\\\n", " ")
            lines = [line.strip() for line in rest.split("\n")]
            return any(is_work(line) for line in lines if not line.startswith("#"))
    return False


def starts_a_shell(command: str) -> bool:
    """Returns whether the command runs a shell, whose success may only mean that it put work in the background."""
    return any(name in _SHELLS or name.endswith(".sh") for name in programs(command))


def is_written_as_a_check(command: str, scripts: Iterable[str]) -> bool:
    """Returns whether the first script that has the command acts on its failure, as after `if` or before `||`.

    bash reports a command with its own spacing, so only the words before the first redirection are searched for.
    """
    before_redirection = re.split(r"\s(?:\d*|&)[<>]", command)[0]
    words = before_redirection.split()[:_MOST_WORDS]
    if not words:
        return False
    spaced_words = r"(?:\s|\\\n)+".join(map(re.escape, words))
    pattern = re.compile(rf"(?<![\w.-]){spaced_words}(?![\w.])")
    for script in scripts:
        starts = [match.start() for match in pattern.finditer(script)]
        if starts:
            return any(_is_checked_at(script, start) for start in starts)
    return False


def _is_checked_at(script: str, start: int) -> bool:
    line_so_far = script[script.rfind("\n", 0, start) + 1 : start]
    return bool(re.search(_BEFORE_A_CHECK, line_so_far) or re.match(_CHECKED_LIST, script[start:], re.DOTALL))
