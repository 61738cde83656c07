"""The three kinds of probe. Each attempt gives one exchange: what was asked, what came back, and how soon."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any, Mapping
from urllib.parse import urljoin

from . import web
from .completion import NoReply, broken_tool_call, check_answer, has_nan, native_text, read_replies, replies_in
from .hidden_failures import History
from .processes import shell_status
from .run import Run
from .tracing import read_trace

KEPT_CHARACTERS = 16_384
_KEPT_OUTPUT_BYTES = 4 * 2**20
# Unbounded, a model that loops would read as a hang.
_DEFAULT_MAX_TOKENS = 512


def attempt(run: Run, probe: Mapping[str, Any]) -> dict[str, Any]:
    seconds = probe.get("timeout") or run.job["timeout"]
    exchange: dict[str, Any] = {}
    began = time.monotonic()
    try:
        if "run" in probe:
            texts = _run(run, probe, seconds, exchange)
        elif "chat" in probe:
            texts = _chat(run, probe, seconds, exchange)
        else:
            texts = _http(run, probe, seconds, exchange)
        if "problem" not in exchange and not all(probe.get("contains", "") in text for text in texts):
            exchange["problem"] = f"answered without {probe['contains']!r}"
    except (socket.timeout, subprocess.TimeoutExpired):
        exchange.update(timed_out=True, problem=f"had no full answer after {seconds:g} s")
    except NoReply as problem:
        exchange["problem"] = str(problem)
    except web.TROUBLES as error:
        exchange["problem"] = f"got no answer ({type(error).__name__}: {error})"
    return {**exchange, "seconds": round(time.monotonic() - began, 4)}


def _http(run: Run, probe: Mapping[str, Any], seconds: float, exchange: dict[str, Any]) -> list[str]:
    request = probe.get("json")
    text, is_stream = _ask(urljoin(run.job["ready"], probe["http"]), request, seconds, exchange)
    if "problem" in exchange:
        return []
    events = check_answer(text, is_stream)
    if has_nan(events):
        exchange["problem"] = "answered with NaN among its numbers"
    if (generated := native_text(events)).strip():
        exchange["other_replies"] = [{"text": generated, "prompt": _prompt_of(request)}]
    with suppress(NoReply):  # most paths answer with something other than a completion
        replies = replies_in(events)
        # Such a probe may ask for a single token, which can be a space.
        whole = [reply for reply in replies if reply["text"].strip() or reply["finish_reason"] != "length"]
        exchange["other_replies"] = [{**reply, "prompt": _prompt_of(request)} for reply in whole]
    return [text]


def _prompt_of(request: Any) -> str | None:
    """Returns the prompt, or the last message, of a request for a completion."""
    with suppress(LookupError, TypeError, AttributeError):
        prompt = (
            request["messages"][-1]["content"] if "messages" in request else request.get("prompt") or request["text"]
        )
        return prompt if isinstance(prompt, str) else None
    return None


def _chat(run: Run, probe: Mapping[str, Any], seconds: float, exchange: dict[str, Any]) -> list[str]:
    """Returns what each choice answered, with its tool arguments."""
    params = {**run.job["chat_defaults"], **probe.get("params", {})}
    limit = {} if "max_completion_tokens" in params else {"max_tokens": _DEFAULT_MAX_TOKENS}
    model = probe.get("model") or _first_model(run.job["ready"], seconds)
    body = {"model": model, "messages": [{"role": "user", "content": probe["chat"]}], **limit, **params}
    text, is_stream = _ask(urljoin(run.job["ready"], "/v1/chat/completions"), body, seconds, exchange)
    if "problem" in exchange:
        return []
    replies = [{**reply, "prompt": probe["chat"]} for reply in read_replies(text, is_stream)]
    exchange.update(reply=replies[0], other_replies=replies[1:])
    if problem := next(filter(None, map(broken_tool_call, replies)), None):
        exchange["problem"] = problem
    return ["\n".join([reply["text"], *reply["tool_arguments"]]) for reply in replies]


def _first_model(origin: str, seconds: float) -> str:
    with suppress(*web.TROUBLES, ValueError, LookupError, TypeError):
        return str(json.loads(_ask(urljoin(origin, "/v1/models"), None, min(seconds, 5), {})[0])["data"][0]["id"])
    return "default"


def _ask(url: str, body: Any, seconds: float, exchange: dict[str, Any]) -> tuple[str, bool]:
    """Fills in `exchange` as it goes, so that a part of an answer is kept too."""
    exchange.update(target=url, request=body)
    began, chunks = time.monotonic(), []
    try:
        with web.request(url, body, seconds) as answer:
            exchange["status"] = answer.status
            for chunk in answer.chunks:
                exchange.setdefault("first_byte_seconds", round(time.monotonic() - began, 4))
                chunks.append(chunk)
    finally:
        text = b"".join(chunks).decode(errors="replace")
        exchange["body"] = text[:KEPT_CHARACTERS]
    if not 200 <= answer.status < 300:
        exchange["problem"] = f"got HTTP {answer.status}"
    return text, answer.is_stream or text.startswith(("data:", "event:"))


def _run(run: Run, probe: Mapping[str, Any], seconds: float, exchange: dict[str, Any]) -> list[str]:
    """One that times out is left running, so that its stack is dumped with the server's."""
    exchange["target"] = probe["run"]
    reader, writer = os.pipe()
    trace = run.tracing.new_trace()
    process = run.processes.start(probe["run"], writer, trace)
    os.close(writer)
    output = bytearray()
    copier = threading.Thread(target=_copy, args=(reader, run.log.writer, output), daemon=True)
    copier.start()
    status = process.wait(seconds)
    copier.join(1)
    text = output.decode(errors="replace")
    exchange.update(exit_code=shell_status(status), body=text[-KEPT_CHARACTERS:])
    history = History(probe["run"], read_trace(trace), run.job["folders"]["work"])
    run.probe_imports.update(tuple(record.fields) for record in history.trace if record.kind == "import")
    hidden = [failure for failure in history.failures({}) if not failure["may_be_handled"]]
    if status:
        exchange["problem"] = f"exited with code {shell_status(status)}"
    elif hidden:
        exchange["problem"] = f"ran a command that exited with code {hidden[0]['exit_code']}"
    return [text]


def _copy(reader: int, log: int, kept: bytearray) -> None:
    with open(reader, "rb", buffering=0) as source, open(log, "wb", closefd=False) as target:
        while chunk := source.read(65536):
            target.write(chunk)
            target.flush()
            kept += chunk
            del kept[:-_KEPT_OUTPUT_BYTES]
