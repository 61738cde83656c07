"""Replies in a text that a person pasted: a file of them, a server's answer, a report around either, or plain words."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from reprofarm.verdict.replies.reading import Reading
from reprofarm.verdict.replies.records import DECODER, Record, error_in, holds_reply, read_damaged_record, read_records
from reprofarm.verdict.replies.reply import Reply
from reprofarm.verdict.replies.streams import holds_events, read_events, without_events

_OBJECT_START = re.compile(r'\{\s*"')
_MOST_FALSE_STARTS = 200  # each costs a pass over the text
_NOTHING = re.compile(r"[\s\ufeff]*+(?:null|data:)?[\s\[\]{}]{0,6}\s*")
_LIST_OF_RECORDS = re.compile(r"\s*\[\s*\{")
# What a proxy, curl or a client library prints in the place of an answer.
_ERROR_TEXT = re.compile(
    r"\s*(?:HTTP/[\d.]+ [45]\d\d|curl: \(\d+\)|Traceback \(most recent call last\)|upstream connect error"
    r"|(?:[\w.]{0,80}Error: )?Error code: [45]\d\d|[\w.]{1,80}(?:Error|Exception): |\{'(?:error|object': 'error)'"
    r"|(?:[45]\d\d:? )?(?:Internal Server Error|Bad Gateway|Service Unavailable|Gateway Time-?out|Unauthorized"
    r"|Not Found|page not found|no healthy upstream)\s*$|<(?s:.){0,300}?<title>[45]\d\d )"
)


class _Piece(NamedTuple):
    """A JSON object in the text, or a stretch that begins as one."""

    start: int
    end: int
    line: int
    value: object  # None if it is damaged


def read_pasted_text(text: str, field: str = "response") -> Reading:
    """Reads the streams and the records with `field` anywhere in the text. A text with neither is one plain reply."""
    if _NOTHING.fullmatch(text):
        return Reading()
    reading = Reading()
    if holds_events(text):
        reading = read_events(text)
        text = without_events(text)
    pieces = list(_pieces(text))
    records = [piece for piece in pieces if holds_reply(piece.value, field)]
    reading.add(read_records([Record(piece.value, f"line {piece.line}") for piece in records], field))
    reading.add(_read_other_pieces(text, pieces, field, is_beside_replies=bool(reading.replies)))
    if records and _LIST_OF_RECORDS.match(text) and "]" not in text[records[-1].end :]:
        reading.problems.append("the list of replies is cut off")
    if records and not reading.problems:
        reading.problems += _stray_lines(text, records)
    if reading.replies or reading.problems:
        return reading
    if _ERROR_TEXT.match(text):
        return Reading(problems=[f"it is an error message: {' '.join(text[:200].split())}"])
    return Reading([Reply(text)])


def replies_in_pasted_text(text: str, field: str = "response") -> list[Reply]:
    """The replies alone. `read_pasted_text` also tells what was wrong beside them."""
    return read_pasted_text(text, field).replies


def _read_other_pieces(text: str, pieces: list[_Piece], field: str, *, is_beside_replies: bool) -> Reading:
    """Finds the errors and the damaged records. A plain reply may quote JSON of either kind between its sentences."""
    reading = Reading()
    first_word = len(text) - len(text.lstrip("` \t\n\ufeff["))
    last_word = len(text.rstrip("`% \t\n]"))
    reply_key = re.compile(rf'"(?:choices|{re.escape(field.partition(".")[0])})"\s*:')
    for piece in pieces:
        is_the_answer = is_beside_replies or piece.start == first_word or piece.end >= last_word
        if piece.value is None:
            fragment = text[piece.start : piece.end]
            if reply_key.search(fragment) or piece.start == first_word or fragment.startswith('{"error"'):
                reading.add(read_damaged_record(fragment, field, f"line {piece.line} is cut off or damaged"))
        elif is_the_answer and not holds_reply(piece.value, field) and (error := error_in(piece.value)):
            reading.problems.append(f"line {piece.line}: {error}")
    if sum(piece.value is None for piece in pieces) >= _MOST_FALSE_STARTS:
        reading.problems.append("too much of it is damaged JSON to read on")
    return reading


def _stray_lines(text: str, records: list[_Piece]) -> list[str]:
    """In a file of JSON Lines, a line that holds no reply is damage. In a report it is the reporter's prose."""
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip("`[] \t\r")}
    record_lines = {record.line for record in records}
    if any("\n" in text[record.start : record.end] for record in records) or 2 * len(record_lines) < len(lines):
        return []
    strays = [number for number in lines if number not in record_lines and not lines[number].endswith((":", "："))]
    return [f"line {number} holds no reply" for number in strays if not lines[number].startswith(("```", "$ "))]


def _pieces(text: str) -> Iterator[_Piece]:
    position = false_starts = counted_to = 0
    line = 1
    while false_starts < _MOST_FALSE_STARTS and (found := _OBJECT_START.search(text, position)):
        start = found.start()
        line += text.count("\n", counted_to, start)
        counted_to = start
        try:
            value, position = DECODER.raw_decode(text, start)
        except (RecursionError, ValueError) as error:
            false_starts += 1
            position = found.end()
            yield _Piece(start, _end_of_damage(text, start, error), line, None)
        else:
            yield _Piece(start, position, line, value)


def _end_of_damage(text: str, start: int, error: Exception) -> int:
    """A damaged record reaches to the next line that begins one, or else to the end of the line where it went wrong."""
    wrong_at = error.pos if isinstance(error, json.JSONDecodeError) else start
    ends = (text.find("\n{", start), text.find("\n", wrong_at))
    return min((end for end in ends if end >= 0), default=len(text))
