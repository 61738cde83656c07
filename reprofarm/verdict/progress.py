"""Compares how far runs got, by the lines that they logged. A run that skips the work is clean too."""

import re
from collections import Counter
from collections.abc import Sequence

from reprofarm.logs.failures import find_failures
from reprofarm.logs.lines import plain
from reprofarm.logs.patterns import first_position
from reprofarm.scenario.schema import Bug

_NUMBER = re.compile(r"(?:0x|(?<![A-Za-z]))[0-9a-f]*\d[0-9a-f]*(?:[.:,+-]?\w*\d\w*)*|\d+")
_TEMPORARY_NAME = re.compile(r"\btmp\w{6,}")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)|Exception in thread |^Process \S+:$", re.MULTILINE)
# A fix may well remove such a line, so it marks no progress.
_COMPLAINT = re.compile(r"(?i)warn|error|fail|exception|fatal|deprecat|cannot|can't|unable|retry|警告|错误|失败")
_GIVING_UP = re.compile(
    r"(?i)\bskip|nothing to do|dry.run|\bexiting\b|\bno (?:gpu|device|card)"
    r"|not supported|unsupported|not available|跳过|退出|不支持"
)
_LONGEST_LINE = 200


class LogProgress:
    """The lines of one log, without their numbers, up to its failure if it has one."""

    def __init__(self, log: str, bug: Bug | None = None) -> None:
        """Give `bug` for a run that showed it."""
        text = plain(log)
        if bug:
            text = _before_the_failure(text, bug)
        self.counts: Counter[str] = Counter()
        self.latest: dict[str, str] = {}  # shape -> its last line, with the last of all at the end
        for line in text.splitlines():
            # Indented lines belong to the line above, such as the source of a warning.
            if line.strip() and not line.startswith("  ") and not (bug and _COMPLAINT.search(line)):
                shape = " ".join(_NUMBER.sub("#", _TEMPORARY_NAME.sub("#", line[:_LONGEST_LINE])).split())
                self.counts[shape] += 1
                self.latest.pop(shape, None)
                self.latest[shape] = line.strip()[:_LONGEST_LINE]


def line_never_reached(failed: Sequence[LogProgress], clean: LogProgress) -> str | None:
    """Returns the last line that every failed run logged before it failed, if the clean run stopped short of it."""
    common = failed[0].counts.copy()
    for other in failed[1:]:
        common &= other.counts
    last = next((shape for shape in reversed(failed[0].latest) if shape in common), None)
    if last is None or clean.counts[last] >= common[last]:
        return None
    # A fix may reword what it logs or take another path, and then it has as much of its own to say.
    own = clean.counts - failed[0].counts
    has_given_up = any(shape in own and _GIVING_UP.search(shape) for shape in list(clean.latest)[-1:])
    has_given_up |= any(shape.lower().startswith("usage:") for shape in own)
    has_taken_another_path = own.total() >= (common - clean.counts).total() and not has_given_up
    return None if has_taken_another_path else failed[0].latest[last]


def _before_the_failure(text: str, bug: Bug) -> str:
    starts = []
    if traceback := _TRACEBACK.search(text):
        starts.append(traceback.start())
    if failures := find_failures(text):
        starts.append(len("".join(text.splitlines(keepends=True)[: failures[0].line - 1])))
    # With a hang, `log` and `regex` say how far the run gets. Otherwise they are the failure's own words.
    if not bug.hang:
        starts += [text.find(words) for words in (bug.log, bug.message) if words and words in text]
        if bug.regex and (position := first_position(bug.regex, text)) is not None:
            starts.append(position)
    if starts:
        return text[: text.rfind("\n", 0, min(starts)) + 1]
    # A program that exits with a code says why in its last line.
    return text.rstrip().rpartition("\n")[0] if bug.exit else text
