"""Splits a log into lines, and each line into its body and the prefixes that loggers put before it.

One physical line may hold several, where a newline was lost in pasting or two processes wrote at once.
"""

from __future__ import annotations

import re
from typing import Collection, Iterator, NamedTuple

# Pasting often drops or mangles the escape character, so colours are recognised without it too.
_COLOUR = re.compile(
    r"\x1b\[[0-?]{0,40}[@-~]|\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)"
    r"|(?:\^\[|␛|\ufffd|\\x1b|\\033|#033)\[[\d;]{0,20}m|\[(?:0{1,2}|1|(?:[012]{1,2};)?[39]\d)(?:;\d{1,3}){0,3}m(?![\]s/<])"
)

_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"

# These say which process wrote the line. A line can carry several.
_WRITERS = (
    r"\((?:[\w:.=-]{1,60} ){0,3}pid=\d+[^()\n]{0,60}\)",  # Ray, vLLM
    r"\[(?:rank|default)\d+\]:",  # torch.distributed, torchrun
    r"(?:[\w.-]{1,60}[-_]\d{1,3} +|[\w.-]{1,60}  +|\[[\w.-]{1,60}\] )\|",  # docker compose
    r"\[pod/[^\]\n]{1,200}\]",  # kubectl
    r"\[\d+,\d+\]<std(?:out|err)>:",  # mpirun
    r"\d{1,3}:(?= )",  # srun
)
# These begin a logger's record.
_RECORDS = (
    rf"{_LEVEL} +\d\d-\d\d {_CLOCK}(?: \[?[\w./-]{{1,120}}:\d+\])?",  # vLLM
    rf"{_STAMP} [\w.]{{1,80}} +\d+ +{_LEVEL}\b",  # Xinference
    rf"{_STAMP} \| {_LEVEL} *\|(?: [\w.:<>]{{1,120}} [-|])?",  # loguru
    rf"\[?{_STAMP}\]?:?(?: -)?(?: [\w.]{{1,80}} -)? +{_LEVEL}\b(?: [\w.]{{1,80}}:\d+)?(?: --?|:)?",
    rf"\[{_STAMP}(?: [\w ]{{1,40}})?\]",  # SGLang
    rf"\[?[IWEF]\d{{3,8}} {_CLOCK}(?: +\d+)? [\w./-]{{1,200}}:\d+\]",  # glog, c10
    rf"\[{_LEVEL}(?:[:| ][^\]\n]{{0,80}})?\](?: {_STAMP} >>|:)?",  # ms-swift, transformers
    rf"{_LEVEL}(?::[\w.]{{1,80}}:|:|(?= ))",  # logging's default, uvicorn
    r"\d+\.\d\d\.\d{3}\.\d{3} [DIWE](?= )",  # llama.cpp
)
# These are put before every line by whatever carried the log.
_CARRIERS = (
    rf"{_STAMP}(?: std(?:out|err) [FP])?",  # docker, Kubernetes
    rf"[A-Z][a-z]{{2}} [ \d]\d {_CLOCK} \S{{1,60}} [\w.-]{{1,60}}(?:\[\d+\])?:",  # journald
    r"\[ *\d+\.\d{6}\]",  # dmesg
    r"\[[\w./-]{1,120}\.py:\d+\]",
    r"\[\d{1,3}/\d{1,3}(?:_\d)?\]",  # torch.compile
    r"(?:# )?(?:\[(?i:bug|issue|rocm|usage|installation)\]:?|(?:Eval|Misc\.) bug:)",  # an issue's title
    r"\(raylet[^()\n]{0,40}\)",
    r"[>|](?= |$)|\+(?= Exception Group)",  # Markdown quotes, exception groups
    r"E(?=   )",  # pytest
)
_PREFIX = re.compile(
    r"(?: {{0,24}}(?:(?P<writer>{})|(?P<record>{})|{}) ?){{0,12}}(?P<indent>[ \t\xa0\u3000]*)".format(
        "|".join(_WRITERS), "|".join(_RECORDS), "|".join(_CARRIERS)
    )
)
_SEVERITY = re.compile(rf"{_LEVEL}|\b[DIWEF](?=\d{{3,8}} |$)")
_LEVELS = {"D": "debug", "I": "info", "W": "warning", "E": "error", "C": "error", "F": "error"}

# Text that only ever starts a line: in the middle of one, a newline was lost or two writers collided.
_LINE_STARTS = (
    r"(?<!Group )(?<!─ )Traceback \(most recent call last\)[:：](?!\\n)",
    r"Exception Group Traceback \(",
    r"File [\"“][^\"”\n]{1,400}[\"”], line \d",
    r"During handling of the above exception",
    r"The above exception was the direct cause",
    r"Current thread 0x|Thread 0x[0-9a-f]+ \(",
    r"\[rank\d+\]:",
    r"\((?:[\w:.=-]{1,60} ){1,3}pid=\d+[^()\n]{0,60}\) ",
    rf"{_LEVEL} \d\d-\d\d \d\d:",
    rf"{_STAMP} [^\n]{{0,90}}?{_LEVEL} ",
    rf"\[{_STAMP} (?:[DTPE]P\d+ ?)+\]",
    r"(?P<fault>(?:Memory access fault|HW Exception) by \w+ node-\d+ \(Agent|Fatal Python error: \w)",
    r"terminate called after throwing|what\(\):  ?\S",
    r"```",
)
_PROGRESS_BAR_END = r"\[[\d:]{4,9}<[\d:?]{1,9}(?:,[^\]\n]{0,120})?\]"
# The look-ahead lets most positions be passed over with one comparison.
_BREAK = re.compile(
    r"(?=[\r\[(`2CDEFHIMTWtw])(?:(?P<drop>\r+|{})|(?<![\"'`])(?:{}))".format(_PROGRESS_BAR_END, "|".join(_LINE_STARTS))
)
_RAY_REPEAT = re.compile(r" ?\[repeated \d+x across cluster\].*")

LINES_AFTER_HINT = 120  # how many lines are parsed after each one that holds a hint
# What frameworks add to a message on its way up.
DECORATION = re.compile(r"\[address=[^\]]{0,80}\] ?|\[rank\d+\]: ?|\[(?:PG|Rank) [^\]]{0,80}\] ?")


class LogLine(NamedTuple):
    """One line, as the process that wrote it meant it."""

    number: int  # of the physical line, from 1
    start: int  # where `body` begins in the text
    body: str
    indent: int
    writer: str  # the same for all lines of one process; empty if unknown
    record: str  # the logger's prefix, if any
    level: str  # "debug", "info", "warning", "error" or empty
    prefix: str  # all that comes before `body`

    @property
    def is_routine(self) -> bool:
        """Whether its logger ranked it below an error."""
        return self.level not in ("", "error")


def plain(text: str) -> str:
    """Returns the text without colour codes, a BOM or CRLF. Lines keep their numbers."""
    if "[" in text or "\x1b" in text:
        text = _COLOUR.sub("", text)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\ufeff", "")


def is_logged(line: str) -> bool:
    """Returns whether a logger or a process manager put its prefix before the line."""
    prefix = _match_prefix(line, 0, len(line))
    if prefix.group("record"):
        return True
    writer = prefix.group("writer") or ""
    # The prefixes of compose and srun do not count, since a table's row and a numbered list look the same.
    return writer.startswith(("(", "["))


def read_lines(text: str, hints: Collection[str]) -> Iterator[LogLine]:
    """Yields each line of plain text that holds a hint, with the line before it and `LINES_AFTER_HINT` after it."""
    if not hints:
        return
    any_hint = re.compile("|".join(map(re.escape, sorted(hints))))
    position = 0
    number = 1
    next_hint = any_hint.search(text)
    while next_hint:
        start = _start_of_previous_line(text, position, next_hint.start())
        number += text.count("\n", position, start)
        position = start
        remaining = LINES_AFTER_HINT
        while remaining and position < len(text):
            end = text.find("\n", position)
            if end < 0:
                end = len(text)
            yield from _split_physical_line(text, position, end, number)
            position = end + 1
            number += 1
            remaining -= 1
            if next_hint and next_hint.start() < position:
                next_hint = any_hint.search(text, position)
                remaining = LINES_AFTER_HINT


def undecorated(message: str) -> str:
    """Returns the message as it was raised, without the address or rank that a framework put into it."""
    return DECORATION.sub("", message).strip()


def _start_of_previous_line(text: str, earliest: int, position: int) -> int:
    newline = text.rfind("\n", earliest, position)
    newline_before = text.rfind("\n", earliest, max(newline, earliest))
    return max(earliest, newline_before + 1)


def _split_physical_line(text: str, start: int, end: int, number: int) -> Iterator[LogLine]:
    writer = ""
    is_first = True
    while True:
        prefix = _match_prefix(text, start, end)
        writer = prefix.group("writer") or writer
        cut = _next_break(text, prefix.end(), end, is_first)
        if not cut:
            yield _make_line(number, prefix, text[prefix.end() : end], writer)
            return
        yield _make_line(number, prefix, text[prefix.end() : cut.start()], writer)
        is_first = False
        if cut.group("drop"):
            start = cut.end()
            writer = ""
        else:
            start = cut.start()


def _match_prefix(text: str, start: int, end: int) -> re.Match[str]:
    prefix = _PREFIX.match(text, start, end)
    assert prefix  # every part of it is optional
    return prefix


def _next_break(text: str, body_start: int, end: int, is_first: bool) -> re.Match[str] | None:
    """Returns the place after `body_start` at which another line begins."""
    cut = _BREAK.search(text, body_start, end)
    if cut and cut.start() == body_start and not cut.group("drop"):
        cut = _BREAK.search(text, cut.end(), end)
    # In a line that kept its newlines, a fault after a space is part of the sentence, and may be only advice.
    if cut and is_first and cut.group("fault") and text[cut.start() - 1] == " ":
        cut = _BREAK.search(text, cut.end(), end)
    return cut


def _make_line(number: int, prefix: re.Match[str], body: str, writer: str) -> LogLine:
    record = prefix.group("record") or ""
    severity = _SEVERITY.search(record)
    level = _LEVELS[severity.group()[0]] if severity else ""
    if "[repeated " in body:
        body = _RAY_REPEAT.sub("", body)
    indent = len(prefix.group("indent"))
    return LogLine(number, prefix.end(), body.rstrip(), indent, writer, record, level, prefix.group())
