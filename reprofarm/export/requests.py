"""A setup's probes as shell commands, for a maintainer to paste."""

import json
import shlex
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from reprofarm.export.censor import Censor
from reprofarm.scenario.schema import Probe, Setup
from reprofarm.store.result import Result

_DEFAULT_MAX_TOKENS = 512  # as the agent sends
_LONGEST_BODY = 8000  # GitHub takes no comment over 65,536 characters


def request_commands(setup: Setup, run: Result | None, censor: Censor) -> Iterator[str]:
    """A command for each probe. A chat is given as the stored run sent it, which tells the model's name."""
    exchanges = run.evidence.exchanges if run and run.evidence else ()
    sent = {exchange.probe: exchange.request for exchange in exchanges}
    for number, probe in enumerate(setup.probes):
        if probe.run is not None:
            command = censor.code(probe.run).strip()
        else:
            url = censor.code(urljoin(setup.ready or "", probe.http or "/v1/chat/completions"))
            body = probe.json if probe.chat is None else sent.get(number) or _chat_body(setup, probe)
            command = _curl(url, censor.data(body), number)
        yield _repeated(command, probe)


def _chat_body(setup: Setup, probe: Probe) -> dict[str, Any]:
    """Without a model's name, vLLM, SGLang and llama.cpp answer with the one that they serve."""
    body: dict[str, Any] = {"model": probe.model} if probe.model else {}
    body["messages"] = [{"role": "user", "content": probe.chat}]
    if "max_completion_tokens" not in probe.params:
        body["max_tokens"] = _DEFAULT_MAX_TOKENS
    if setup.reference:
        body["temperature"] = 0
    return body | probe.params


def _curl(url: str, body: object, number: int) -> str:
    flags = "-sS --insecure" if url.startswith("https:") else "-sS"  # the server made its own certificate
    command = f"curl {flags} {shlex.quote(url)}"
    if body is None:
        return command
    data = json.dumps(body, ensure_ascii=False)
    if len(data) > _LONGEST_BODY:
        return f"# The body of this request is too long to show. It is probe {number + 1} of case.json.\n# {command}"
    return f"{command} \\\n  -H 'Content-Type: application/json' \\\n  -d {shlex.quote(data)}"


def _repeated(command: str, probe: Probe) -> str:
    """A bug may need the repeats, or the requests to overlap."""
    times = max(probe.repeat, probe.concurrency)
    if times == 1:
        return command
    return f"send() {{\n{command}\n}}\n" + (
        f"for i in $(seq {times}); do send; done"
        if probe.concurrency == 1
        else f"for i in $(seq {times}); do send & [ $((i % {probe.concurrency})) -ne 0 ] || wait; done; wait"
    )
