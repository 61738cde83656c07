"""Replies in the file that a script wrote."""

import json
import re
from collections.abc import Iterator

from reprofarm.errors import BadInput
from reprofarm.verdict.replies.reading import Reading
from reprofarm.verdict.replies.records import DECODER, Record, read_damaged_record, read_records
from reprofarm.verdict.replies.reply import Reply
from reprofarm.verdict.replies.streams import read_events

_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_STARTS_AS_A_STREAM = re.compile(r"\s*(?:data|event|error):")
_CUT_OFF = object()  # stands for the value of a last line that was cut off


def read_replies(text: str, field: str = "response") -> list[Reply]:
    """The replies alone. `read_file` also tells what was wrong beside them."""
    return read_file(text, field).replies


def read_file(text: str, field: str = "response") -> Reading:
    """Reads JSON Lines, JSON objects and arrays in any layout, or server-sent events.

    An error in the place of a reply is a problem, and so is a last line that was cut off. Other damage raises BadInput.
    """
    if _STARTS_AS_A_STREAM.match(text):
        return read_events(text)
    records: list[Record] = []
    cut_line = Reading()
    line, counted_to = 1, 0
    for offset, value in _values(text):
        line += text.count("\n", counted_to, offset)
        counted_to = offset
        if value is _CUT_OFF:
            cut_line = read_damaged_record(text[offset:], field, f"line {line} is cut off")
        elif isinstance(value, list):
            records += [Record(item, f"line {line}: item {number}") for number, item in enumerate(value, 1)]
        else:
            records.append(Record(value, f"line {line}"))
    reading = read_records(records, field)
    reading.add(cut_line)
    return reading


def _values(text: str) -> Iterator[tuple[int, object]]:
    end = 0
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        try:
            value, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if _is_cut_off(text[start:]):
                yield start, _CUT_OFF
                return
            is_one_line = text[start:].partition("\n")[0].strip() not in ("{", "[", "[{")
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise _bad_line(text, start if is_one_line else error.pos, f"not valid JSON ({cause})") from None
        except (RecursionError, ValueError):
            raise _bad_line(text, start, "the JSON is nested too deeply, or a number is too long") from None
        yield start, value


def _is_cut_off(rest: str) -> bool:
    """The writer was stopped in mid-line. A last line that was finished and is wrong is damage."""
    return rest.startswith("{") and "\n" not in rest.rstrip() and not rest.endswith("}\n")


def _bad_line(text: str, offset: int, problem: str) -> BadInput:
    line = text.count("\n", 0, offset) + 1
    return BadInput(f"line {line}: {problem}", line=line)
