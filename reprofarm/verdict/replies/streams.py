"""Replies that were streamed in many parts, and saved as they came."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from reprofarm.agent import completion
from reprofarm.verdict.replies.reading import SHORTEST_FRAGMENT, Reading
from reprofarm.verdict.replies.reply import Reply

_DONE = "data: [DONE]"
_EVENT_LINE = re.compile(r"^[ \t]*((?:data: ?(?:\{|\[DONE\])|error: ?\{|event: ?error).*)", re.MULTILINE)
_JSON_EVENT = re.compile(r'^[ \t]*data: ?\{\s*"', re.MULTILINE)


def holds_events(text: str) -> bool:
    return bool(_JSON_EVENT.search(text)) or text.strip() == _DONE


def without_events(text: str) -> str:
    """The rest of the text. Lines keep their numbers."""
    return _EVENT_LINE.sub("", text)


def read_events(text: str) -> Reading:
    """Reads the server-sent events in a text. `[DONE]` ends one stream, and another may follow."""
    reading = Reading()
    stream: list[str] = []
    for line in _EVENT_LINE.findall(text):
        stream.append(line)
        if line.removeprefix("data:").strip() == "[DONE]":
            reading.add(_read_stream(stream))
            stream = []
    if stream:
        reading.add(_read_stream(stream))
    return reading


def is_chunk(record: Any) -> bool:
    """Says whether a JSON record is a part of a streamed reply: OpenAI's without its `data:`, or Ollama's."""
    if not isinstance(record, dict):
        return False
    if record.get("object") == "chat.completion.chunk" or ("model" in record and record.get("done") is False):
        return True
    choices = record.get("choices")
    return isinstance(choices, list) and any(isinstance(choice, dict) and "delta" in choice for choice in choices)


def is_last_chunk(record: Any) -> bool:
    """Says whether a JSON record ends a stream of Ollama's."""
    return isinstance(record, dict) and "model" in record and record.get("done") is True


def read_chunks(chunks: Sequence[dict[str, Any]]) -> Reading:
    """Joins the parts of one streamed answer."""
    return _read_stream([f"data: {json.dumps(_as_openai(chunk))}" for chunk in chunks])


def _as_openai(chunk: dict[str, Any]) -> dict[str, Any]:
    if "done" not in chunk:
        return chunk
    finish_reason = chunk.get("done_reason", "stop") if chunk["done"] else None
    delta = chunk.get("message") or {"content": chunk.get("response")}
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def _read_stream(lines: list[str]) -> Reading:
    sound_lines = list(filter(_is_sound_event, lines))
    try:
        replies = _replies(lines)
    except completion.NoReply as problem:
        return Reading(_fragments(sound_lines), [f"the server {problem}"])
    return Reading(replies, [] if sound_lines == lines else ["an event of the stream is not valid JSON"])


def _fragments(lines: list[str]) -> list[Reply]:
    """What a stream had said before it failed. That may be degenerate already."""
    with suppress(completion.NoReply):
        replies = _replies([*lines, _DONE])
        long_enough = [reply for reply in replies if len(reply.text) >= SHORTEST_FRAGMENT]
        return [msgspec.structs.replace(reply, finish_reason="length") for reply in long_enough]
    return []


def _is_sound_event(line: str) -> bool:
    data = line.removeprefix("data:").strip()
    with suppress(completion.NoReply):
        return data == "[DONE]" or bool(completion.check_answer(data, is_stream=False))
    return False


def _replies(lines: list[str]) -> list[Reply]:
    return msgspec.convert(completion.read_replies("\n".join(lines), is_stream=True), list[Reply])
