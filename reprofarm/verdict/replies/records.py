"""Parsed JSON records, as a script or an OpenAI-compatible server writes them, turned into replies."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from reprofarm.agent import completion
from reprofarm.errors import BadInput
from reprofarm.verdict.replies.reading import SHORTEST_FRAGMENT, Reading
from reprofarm.verdict.replies.reply import Reply
from reprofarm.verdict.replies.streams import is_chunk, is_last_chunk, read_chunks

DECODER = json.JSONDecoder(strict=False)  # pasting turns "\n" into real line breaks
_ABSENT = object()
_PROMPT_KEYS = ("prompt", "query", "question", "instruction", "input")
_STRING_SO_FAR = r'"\s*:\s*"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+)'


class Record(NamedTuple):
    value: Any
    place: str  # such as "line 3"


def read_records(records: Iterable[Record], field: str) -> Reading:
    """Reads each record's replies, and joins streamed parts. Raises BadInput for a record of another kind."""
    reading = Reading()
    chunks: list[dict[str, Any]] = []
    for record, place in records:
        if chunks and not _goes_on(chunks[-1], record):
            reading.add(read_chunks(chunks))
            chunks = []
        if is_chunk(record) or (chunks and is_last_chunk(record)):
            chunks.append(record)
            continue
        try:
            reading.replies += _replies_of(record, field)
        except completion.NoReply as problem:
            reading.problems.append(f"{place}: the server {problem}")
        except BadInput as error:
            raise BadInput(f"{place}: {error.problem}") from None
    if chunks:
        reading.add(read_chunks(chunks))
    return reading


def read_damaged_record(fragment: str, field: str, problem: str) -> Reading:
    """Reads what is left of the reply in a record that is no valid JSON. That may be degenerate already."""
    keys = re.escape(field.rpartition(".")[2])
    if '"choices"' in fragment:
        keys = "content|text|reasoning_content|reasoning"
    strings = re.findall(f'"(?:{keys}){_STRING_SO_FAR}', fragment)
    longest = DECODER.decode(f'"{max(strings, key=len, default="")}"')
    text = longest.encode(errors="ignore").decode()  # the cut may have left half of a surrogate pair
    return Reading([Reply(text, finish_reason="length")] if len(text) >= SHORTEST_FRAGMENT else [], [problem])


def holds_reply(record: object, field: str) -> bool:
    return (
        _is_text(_follow(record, field)) or _is_completion(record, field) or is_chunk(record) or is_last_chunk(record)
    )


def error_in(record: object) -> str | None:
    """Says what error a record reports, if it reports one."""
    try:
        _check_for_error(record)
    except completion.NoReply as problem:
        return f"the server {problem}"
    return None


def _check_for_error(record: object) -> None:
    with suppress(RecursionError):
        body = json.dumps(record, ensure_ascii=False)
        completion.check_answer(body, is_stream=False)
        if isinstance(record, dict) and list(record) == ["detail"]:  # FastAPI's errors
            raise completion.NoReply(f"answered with an error: {body[:300]}")


def _goes_on(chunk: dict[str, Any], record: Any) -> bool:
    """Says whether a record belongs to the same stream as the chunk before it."""
    if is_last_chunk(chunk) or not (is_chunk(record) or is_last_chunk(record)):
        return False
    choices = _objects(chunk.get("choices"), "finish_reason")
    has_finished = not chunk.get("choices", True) or any(choice["finish_reason"] for choice in choices)
    return not has_finished or record.get("id") == chunk.get("id")


def _replies_of(record: object, field: str) -> list[Reply]:
    """The text at `field`, or else every choice of an OpenAI response."""
    if isinstance(record, str):
        return [Reply(record)]
    value, prompt = _follow(record, field), _prompt(record)
    if _is_text(value):
        # Beside a reply, `success: false` or a `code` may be a script's mark for a wrong answer.
        if not _text(value) or _follow(record, "error") is not _ABSENT or field.startswith("choices."):
            _check_for_error(record)
        return [_reply(value, prompt, _owner(record, field))]
    if _is_completion(record, field):
        return [replace(reply, prompt=prompt) for reply in _choices(record)]
    _check_for_error(record)
    if value is not _ABSENT:
        raise BadInput(f"the field {field!r} holds no text; name one inside it with dots, as in 'message.content'")
    if not isinstance(record, dict):
        raise BadInput(f"expected a JSON object with the field {field!r}")
    raise BadInput(f"there is no field {field!r}; the record has {', '.join(list(record)[:12]) or 'none'}")


def _follow(value: Any, field: str) -> Any:
    if isinstance(value, dict) and field in value:
        return value[field]
    for step in field.split("."):
        if isinstance(value, dict):
            value = value.get(step, _ABSENT)
        elif isinstance(value, list) and _is_index(step, value):
            value = value[int(step)]
        else:
            return _ABSENT
    return value


def _is_index(step: str, items: list[Any]) -> bool:
    return len(step) < 10 and step.removeprefix("-").isdecimal() and -len(items) <= int(step) < len(items)


def _is_text(value: object) -> bool:
    return value is None or isinstance(value, str) or (bool(value) and _objects(value, "text") == value)


def _text(value: object) -> str:
    """Content is a string, null, or a list of typed parts."""
    return value if isinstance(value, str) else "".join(str(part["text"]) for part in _objects(value, "text"))


def _objects(value: object, *keys: str) -> list[dict[str, Any]]:
    """The objects in a list that have any of `keys`."""
    items = value if isinstance(value, list) else []
    return [item for item in items if isinstance(item, dict) and any(key in item for key in keys)]


def _is_completion(record: object, field: str) -> bool:
    if field.startswith("choices."):
        return False  # the path was spelled out, so a mistake in it must show
    choices = _follow(record, "choices")
    # A quiz has "choices" too, but none with a message or a finish reason.
    return choices == [] or bool(_objects(choices, "message", "finish_reason", "logprobs"))


def _choices(record: object) -> list[Reply]:
    replies = msgspec.convert(completion.read_replies(json.dumps(record), is_stream=False), list[Reply])
    for number, (reply, choice) in enumerate(zip(replies, _follow(record, "choices"), strict=False)):
        if not reply.tokens:  # a plain completion gives its log-probabilities in another form
            tokens, top_logprobs = _logprobs(_follow(choice, "logprobs"))
            replies[number] = replace(reply, tokens=tokens, top_logprobs=top_logprobs)
    return replies


def _owner(record: object, field: str) -> object:
    """The object nearest the text that tells how it was generated."""
    while field := field.rpartition(".")[0]:
        owner = _follow(record, field)
        if isinstance(owner, dict) and ("finish_reason" in owner or "logprobs" in owner):
            return owner
    return record


def _prompt(record: object) -> str | None:
    turns = [turn for turn in _objects(_follow(record, "messages"), "content") if turn.get("role") == "user"]
    candidates = [turn["content"] for turn in turns[-1:]] + [_follow(record, key) for key in _PROMPT_KEYS]
    return next(filter(None, map(_text, candidates)), None)


def _reply(text: object, prompt: str | None, owner: object) -> Reply:
    finish_reason = _text(_follow(owner, "finish_reason")) or None
    return Reply(_text(text), prompt, finish_reason, *_logprobs(_follow(owner, "logprobs")))


def _logprobs(served: object) -> tuple[tuple[str, ...], tuple[dict[str, float], ...]]:
    """Chat completions list an object per token; plain completions give parallel lists."""
    tokens, tops = _follow(served, "tokens"), _follow(served, "top_logprobs")
    if steps := _objects(_follow(served, "content"), "token"):
        tokens = [step["token"] for step in steps]
        tops = [
            {
                str(entry["token"]): entry.get("logprob")
                for entry in [*_objects(step.get("top_logprobs"), "token"), step]
            }
            for step in steps
        ]
    if not isinstance(tokens, list):
        return (), ()
    is_aligned = isinstance(tops, list) and len(tops) == len(tokens)
    return tuple(map(str, tokens)), tuple(map(_numbers, tops)) if is_aligned else ()


def _numbers(top: object) -> dict[str, float]:
    entries = top.items() if isinstance(top, dict) else ()
    return {token: value for token, value in entries if isinstance(value, int | float)}
