"""Reads a shell command out of a report. Words keep their quotes, so that a shell reads them as before."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reprofarm.intake.report_text import ReportText

ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)=(.*)", re.DOTALL)
# One shell word. It is made of quoted strings, $(...), ${...}, a <placeholder>, escapes and ordinary characters.
_WORD = re.compile(
    r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\$\([^()\n]*+\)|\$\{[^{}\n]*+\}|<[A-Za-z][\w ./-]{0,60}>|\\\S"""
    r"""|[^\s'"\\|&;<>()`])++""",
    re.DOTALL,
)
# Between words: a continued line, with a comment or a blank line after the backslash, or with the newline lost.
_GAP = re.compile(r"(?: |`#[^`\n]*`|(?:\\{1,2}|(?<= )[\^`]) *(?:#[^\n]*)?\n(?: *(?:#[^\n]*)?\n){0,3}(?:> )?|\\(?= ))*+")
# A line break where the next line starts with an option, so the command goes on: Markdown removed a backslash.
_LOST_BACKSLASH = re.compile(r"(?:#[^\n]*)?\n(?: *(?:#[^\n]*)?\n){0,2}(?:> )? *(?=(?:--?|[–—])[A-Za-z])")
# A line break where the next line starts with a path, an image or a variable: "\n  /data/model".
_NEXT_IS_OPERAND = re.compile(r"\n *(?=[\w~$./-]*[/:$][\w.:/{}@-]+(?: |\n|$))")
# After the image of a `docker run`, a line break where the next line starts the container's command.
_NEXT_IS_CONTAINER_COMMAND = re.compile(r"\n *(?=/?\w[\w.-]*/\S+(?: -| *\n)|vllm |python)")
# Shell syntax that is not read here: a nested substitution, an unclosed quote, or an input redirection.
_UNSUPPORTED_SYNTAX = re.compile(r"""(?<!\S)\((?=\S)[^)]*\(| *['"](?=\S)| *<(?![/a-z]+>)""")
_CONTRACTION = re.compile(r"[A-Za-z]+'(?:t|s|m|ve|re|ll)\b")
_CHINESE = re.compile(r"[\u3001-\u303f\u4e00-\u9fff]")
# A variable, as "$NAME" or "${NAME}". The other branches skip single quotes and escapes, where none is expanded.
_VARIABLE = re.compile(r"""^'[^']*'|(?<==)'[^']*'|\\.|\$(\w+)|\$\{(\w+)\}""")
# Where a command is part of a sentence, one of these words ends it.
_SENTENCE_WORDS = frozenset(
    "and but then which it its the when with to i is was in for that this or so if fails crashes works gives "  # noqa: SIM905
    "results causes throws hangs after as from using".split()
)
_MOST_WORDS = 500
_MOST_LINES = 150
_MOST_CHARACTERS = 16_000


class ShellWords(NamedTuple):
    """The words of one simple command."""

    words: tuple[str, ...]
    rest: str  # what follows on the last line
    last_row: int
    is_whole: bool  # False if it goes on in a way that is not read here, such as a nested substitution


def read_words(report: ReportText, row: int, column: int) -> ShellWords:
    """Reads the command that starts at a row and column, up to a pipe, a redirection, a comment or other prose."""
    lines = report.lines[row : row + _MOST_LINES]
    text = "\n".join(line.text for line in lines)[column : column + _MOST_CHARACTERS]
    raw = "\n".join(line.raw for line in lines)[column : column + _MOST_CHARACTERS]
    words, ends = _split_words(text, raw)

    is_in_block = bool(lines[0].block)
    is_in_backticks = lines[0].text[:column].count("`") % 2 == 1
    if not is_in_block and not is_in_backticks:
        words = _without_trailing_prose(words)
    end = ends[len(words)]
    rest = text[end:].partition("\n")[0]
    has_backtick_substitution = is_in_block and re.match(r" *`(?!``|$)", rest)
    is_cut = len(words) == _MOST_WORDS or _UNSUPPORTED_SYNTAX.match(rest) or has_backtick_substitution
    return ShellWords(tuple(words), rest, row + text.count("\n", 0, end), not is_cut)


def _split_words(text: str, raw: str) -> tuple[list[str], list[int]]:
    """Returns the words at the start of a text, and offsets such that the first N words end at the one with index N.

    `raw` is the same text with its full-width punctuation, which a quoted word keeps.
    """
    words: list[str] = []
    ends = [0]
    position = 0
    while found := _WORD.match(text, position):
        is_comment_or_redirection = text.startswith(("#", "1>", "2>"), position)
        if is_comment_or_redirection or _CONTRACTION.match(found[0]) or len(words) == _MOST_WORDS:
            break
        written = raw[position : found.end()]
        if not re.search("['\"]", written):
            written = found[0]
        # An editor may have turned "--" into a dash.
        word = _without_trailing_chinese(re.sub(r"^[–—]-?(?=[a-z])", "--", written))
        if not word:
            break
        words.append(word)
        ends.append(position + min(len(word), len(written)))
        was_cut = len(word) < len(written) - 1 or _CHINESE.match(written[len(word) :])
        if was_cut:
            break
        position = _next_word_start(text, found.end(), words)
    return words, ends


def _next_word_start(text: str, position: int, words: Sequence[str]) -> int:
    """Skips the gap after a word, and also a line break if the next line clearly continues the command."""
    gap = _GAP.match(text, position)
    if gap:
        position = gap.end()
    if not text.startswith(("\n", "#"), position):
        return position
    continuations = [_LOST_BACKSLASH]
    is_docker_run = "run" in words[:3]
    if words[-1] == "serve" or (is_docker_run and not any(_is_tagged_image(word) for word in words)):
        continuations.append(_NEXT_IS_OPERAND)
    if is_docker_run and _is_tagged_image(words[-1]):
        continuations.append(_NEXT_IS_CONTAINER_COMMAND)
    for continuation in continuations:
        line_break = continuation.match(text, position)
        if line_break:
            return line_break.end()
    return position


def _is_tagged_image(word: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.:-]*/[\w./-]+:\w[\w.-]*", word))


def _without_trailing_chinese(word: str) -> str:
    """Cuts off the Chinese that follows a command without a space. In quotes or in a path, it is part of the word."""
    found = _CHINESE.search(word)
    if not found or re.search("['\"]", word[: found.start()]) or "/" in word[max(0, found.start() - 1) :]:
        return word
    return word[: found.start()].rstrip(",.:")


def _without_trailing_prose(words: list[str]) -> list[str]:
    """Cuts off the rest of the sentence that a command is in, and the punctuation after its last word."""
    if not words:
        return words
    kept = words[: _command_length(words)]
    kept[-1] = re.sub(r"(?<=[\w'\"])(?:[.,:]|\*\*)$", "", kept[-1])
    return kept


def _command_length(words: list[str]) -> int:
    """Returns how many of the words belong to the command, and not to the sentence after it."""
    for index, word in enumerate(words[1:], 1):
        if word.lower() in _SENTENCE_WORDS:
            return index
        previous = words[index - 1]
        following = words[index + 1 : index + 3]
        options_follow = any(later.startswith("-") for later in following)
        is_value = previous.startswith("-") and "=" not in previous and not word.endswith(":")
        is_stray = index > 2 and word.rstrip(".,:").isalpha() and not is_value and not options_follow
        if is_stray and (word.istitle() or (following and "run" not in words)):
            return index
        if re.search(r"\w[.,]$", word) and not options_follow:
            return index + 1
    return len(words)


def unquoted(word: str) -> str:
    """Returns a word without its shell quoting, or unchanged if its quotes do not pair up."""
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def expanded(word: str, variables: Mapping[str, str]) -> str:
    """Returns a word with the report's variables filled in. A value that would need quoting is left as a variable."""

    def value_of(found: re.Match[str]) -> str:
        value = variables.get(found[1] or found[2] or "")
        if value and re.fullmatch(r"[\w./:,@+=~-]{1,400}", value):
            return value
        return found[0]

    return _VARIABLE.sub(value_of, word)


def option_value(words: Sequence[str], *names: str) -> str | None:
    """Returns the value of the last option that has one of these names. `--a_b` counts as `--a-b`."""
    value = None
    for word, following in zip(words, (*words[1:], ""), strict=False):
        flag, equals, joined = word.partition("=")
        if flag.replace("_", "-") in names:
            value = unquoted(joined if equals else following)
    return value
