"""Makes one attempt at an `http`, `chat` or `run` probe.

Each attempt gives an exchange, in the JSON form of the farm's `Exchange`: what was asked, what came back, and how
soon. It has a `problem` if the probe did not pass.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from . import web
from .completion import NoReply, broken_tool_call, check_answer, has_nan, native_text, read_replies, replies_in
from .hidden_failures import CommandHistory
from .job import ProbeSpec
from .processes import shell_status
from .run import ScenarioRun
from .tracing import records_of_kind

KEPT_CHARACTERS = 16_384  # of a body, in the evidence
_KEPT_OUTPUT_BYTES = 4 * 2**20  # of a command's output, in which `contains` is searched for
# Without a limit, a model that loops would look like a hang.
_DEFAULT_MAX_TOKENS = 512


def attempt(run: ScenarioRun, probe: ProbeSpec) -> dict[str, Any]:
    """Makes the probe once, and returns the exchange."""
    seconds = probe.get("timeout") or run.job["timeout"]
    # Each kind of probe fills this in as it goes, and returns the texts that must have the probe's `contains`.
    exchange: dict[str, Any] = {}
    began = time.monotonic()
    try:
        if "run" in probe:
            texts = _run_probe(run, probe, seconds, exchange)
        elif "chat" in probe:
            texts = _chat_probe(run, probe, seconds, exchange)
        else:
            texts = _http_probe(run, probe, seconds, exchange)
        if "problem" not in exchange and not all(probe.get("contains", "") in text for text in texts):
            exchange["problem"] = f"answered without {probe['contains']!r}"
    except (socket.timeout, subprocess.TimeoutExpired):
        exchange.update(timed_out=True, problem=f"had no full answer after {seconds:g} s")
    except NoReply as error:
        exchange["problem"] = str(error)
    except web.HTTP_ERRORS as error:
        exchange["problem"] = f"got no answer ({type(error).__name__}: {error})"
    return {**exchange, "seconds": round(time.monotonic() - began, 4)}


def _http_probe(run: ScenarioRun, probe: ProbeSpec, seconds: float, exchange: dict[str, Any]) -> list[str]:
    """Makes a request, and returns the body of the answer."""
    request = probe.get("json")
    text, is_stream = _send(_server_url(run, probe["http"]), request, seconds, exchange)
    if "problem" in exchange:
        return []
    events = check_answer(text, is_stream)
    if has_nan(events):
        exchange["problem"] = "answered with NaN among its numbers"
    prompt = _prompt_of(request)
    generated = native_text(events)
    if generated.strip():
        exchange["other_replies"] = [{"text": generated, "prompt": prompt}]
    with suppress(NoReply):  # most paths answer with something other than a completion
        replies = replies_in(events)
        # Such a probe may ask for a single token, which can be a space.
        replies = [reply for reply in replies if reply["text"].strip() or reply["finish_reason"] != "length"]
        exchange["other_replies"] = [{**reply, "prompt": prompt} for reply in replies]
    return [text]


def _prompt_of(request: Any) -> str | None:
    """Returns the prompt, or the last message, of a request for a completion."""
    try:
        if "messages" in request:
            prompt = request["messages"][-1]["content"]
        else:
            prompt = request.get("prompt") or request["text"]
    except (LookupError, TypeError, AttributeError):
        return None
    return prompt if isinstance(prompt, str) else None


def _chat_probe(run: ScenarioRun, probe: ProbeSpec, seconds: float, exchange: dict[str, Any]) -> list[str]:
    """Asks for a chat completion, and returns the text of each choice, with its tool arguments."""
    params = {**run.job["chat_defaults"], **probe.get("params", {})}
    body: dict[str, Any] = {
        "model": probe.get("model") or _first_model(run, seconds),
        "messages": [{"role": "user", "content": probe["chat"]}],
    }
    if "max_completion_tokens" not in params:
        body["max_tokens"] = _DEFAULT_MAX_TOKENS
    body.update(params)
    text, is_stream = _send(_server_url(run, "/v1/chat/completions"), body, seconds, exchange)
    if "problem" in exchange:
        return []
    replies = [{**reply, "prompt": probe["chat"]} for reply in read_replies(text, is_stream)]
    exchange.update(reply=replies[0], other_replies=replies[1:])
    for reply in replies:
        problem = broken_tool_call(reply)
        if problem:
            exchange["problem"] = problem
            break
    return ["\n".join([reply["text"], *reply["tool_arguments"]]) for reply in replies]


def _first_model(run: ScenarioRun, seconds: float) -> str:
    """Returns the first model that the server lists, or "default" if it lists none."""
    try:
        text, _ = _send(_server_url(run, "/v1/models"), None, min(seconds, 5), {})
        return str(json.loads(text)["data"][0]["id"])
    except (*web.HTTP_ERRORS, ValueError, LookupError, TypeError):
        return "default"


def _server_url(run: ScenarioRun, path: str) -> str:
    return urljoin(run.job["ready"] or "", path)


def _send(url: str, body: Any, seconds: float, exchange: dict[str, Any]) -> tuple[str, bool]:
    """Sends a request, and returns the answer's text and whether it is a stream.

    If the answer breaks off, `exchange` still gets the part that came.
    """
    exchange.update(target=url, request=body)
    began = time.monotonic()
    chunks = []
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


def _run_probe(run: ScenarioRun, probe: ProbeSpec, seconds: float, exchange: dict[str, Any]) -> list[str]:
    """Runs a command, and returns its output, which also goes to the log.

    A command that times out is left running, so that its stack is dumped with the server's.
    """
    command = probe["run"]
    exchange["target"] = command
    reader, writer = os.pipe()
    trace = run.tracing.new_trace()
    process = run.processes.start(command, writer, trace.env)
    os.close(writer)
    output = bytearray()
    copier = threading.Thread(target=_copy_output, args=(reader, run.log.writer, output), daemon=True)
    copier.start()
    exit_code = shell_status(process.wait(seconds))
    copier.join(1)
    text = output.decode(errors="replace")
    exchange.update(exit_code=exit_code, body=text[-KEPT_CHARACTERS:])

    history = CommandHistory(command, trace.read(), run.job["folders"]["work"])
    run.probe_imports.update(tuple(record.fields) for record in records_of_kind(history.trace, "import"))
    hidden = [failure for failure in history.failures({}) if not failure["may_be_handled"]]
    if exit_code:
        exchange["problem"] = f"exited with code {exit_code}"
    elif hidden:
        exchange["problem"] = f"ran a command that exited with code {hidden[0]['exit_code']}"
    return [text]


def _copy_output(reader: int, log: int, kept: bytearray) -> None:
    """Copies a pipe to the log, and keeps its end in `kept`."""
    with open(reader, "rb", buffering=0) as source, open(log, "wb", closefd=False) as target:
        while chunk := source.read(65536):
            target.write(chunk)
            target.flush()
            kept += chunk
            del kept[:-_KEPT_OUTPUT_BYTES]
