"""Reads the commands and links out of the README and the docs."""

import re
from typing import NamedTuple

from tests.temp_workspace import ROOT

PAGES = [ROOT / "README.md", ROOT / "README.zh.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "CONTRIBUTING.md"]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A line, with its here-document if it has one.
SHELL_COMMAND = re.compile(r"^(.*<<'EOF'\n(?s:.*?)^EOF$|.+)", re.MULTILINE)
INLINE_COMMAND = re.compile(r"`((?:\./invoke|reprofarm) [^`]+)`")


class Command(NamedTuple):
    page: str
    text: str
    exit_code: int  # 0, unless a comment says `# exits N`


def code_blocks(page, language):
    return [code for kind, code in CODE_BLOCK.findall(page.read_text("utf-8")) if kind == language]


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def commands_of(page):
    """Yields the lines of a page's `sh` blocks, and then the farm's commands in its sentences and tables."""
    lines = [line for code in code_blocks(page, "sh") for line in SHELL_COMMAND.findall(code)]
    inline = [text.replace(r"\|", "|") for text in INLINE_COMMAND.findall(prose_of(page))]
    for line in [*lines, *inline]:
        if "\n" in line:
            yield Command(page.name, line, 0)
            continue
        text, _, comment = line.partition(" # ")
        stated = re.match(r"exits (\d+)", comment)
        yield Command(page.name, text.strip(), int(stated[1]) if stated else 0)


def all_commands():
    return [command for page in PAGES for command in commands_of(page)]
