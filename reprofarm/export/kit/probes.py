"""Waits until the case's server is ready, and sends it the case's requests."""

from __future__ import annotations

import http.client
import json
import os
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, Callable
from urllib.parse import quote, urljoin, urlsplit

from completion import NoReply, check_answer  # type: ignore[import-not-found]  # the export puts it beside this file

TROUBLES = (OSError, http.client.HTTPException)
Say = Callable[[str], None]


def probe_server(run: Any, say: Say) -> None:
    case, ready = run.case, threading.Event()
    threading.Thread(target=await_ready, args=(case["ready"], ready), daemon=True).start()
    run.wait(case["ready_timeout"], ready.is_set)
    if not ready.is_set():
        run.problems.append("the server did not get ready")
        return
    say("The server is ready.")
    probing = threading.Thread(target=probe_all, args=(run, say), daemon=True)
    probing.start()
    run.wait(float("inf"), lambda: run.hung or not probing.is_alive())
    if not (run.hung or is_ready(case["ready"])):
        run.problems.append("the server was no longer ready after the requests")


def await_ready(url: str, ready: threading.Event) -> None:
    while not is_ready(url):
        time.sleep(0.1)
    ready.set()


def is_ready(url: str) -> bool:
    with suppress(*TROUBLES):
        return 200 <= ask(url, None, 30)[0] < 300
    return False


def probe_all(run: Any, say: Say) -> None:
    for probe in run.case.get("probes", ()):
        at_once = probe.get("concurrency", 1)
        with ThreadPoolExecutor(at_once) as pool:
            problems = pool.map(lambda each: attempt(run, each, say), [probe] * max(probe.get("repeat", 1), at_once))
            run.problems += filter(None, problems)


def attempt(run: Any, probe: dict[str, Any], say: Say) -> str | None:
    """What was wrong, if anything."""
    seconds, title = probe.get("timeout") or run.case["timeout"], probe.get("run") or probe.get("http") or "a chat"
    try:
        problem, text = command(run, probe["run"], seconds) if "run" in probe else request(run, probe, seconds, say)
    except (socket.timeout, subprocess.TimeoutExpired):
        run.hung = True
        return f"{title} had no full answer after {seconds:g} s"
    except (*TROUBLES, ValueError, LookupError, TypeError) as error:
        return f"{title} got no proper answer ({error!r})"
    if problem is None and probe.get("contains", "") not in text:
        problem = f"answered without {probe['contains']!r}"
    return problem and f"{title} {problem}"


def command(run: Any, line: str, seconds: float) -> tuple[str | None, str]:
    process = run.start(line, subprocess.PIPE)
    output = process.communicate(timeout=seconds)[0]
    os.write(run.writer, output)
    return f"exited with code {process.returncode}" if process.returncode else None, output.decode(errors="replace")


def request(run: Any, probe: dict[str, Any], seconds: float, say: Say) -> tuple[str | None, str]:
    path, body = (
        probe.get("http", "/v1/chat/completions"),
        chat(run.case, probe) if "chat" in probe else probe.get("json"),
    )
    status, text = ask(urljoin(run.case["ready"], path), body, seconds)
    run.statuses.append(status)
    passed = 200 <= status < 300
    problem = problem_in(text) if passed else f"got HTTP {status}"
    text = reply_in(text) if "chat" in probe and not problem else text
    say(f"{'GET' if body is None else 'POST'} {path} -> {status}\n{text[:4000]}")
    return problem, text


def problem_in(answer: str) -> str | None:
    """What is wrong with an answer whose status was a success, such as an error body or a cut stream."""
    try:
        check_answer(answer, answer.startswith(("data:", "event:")))
    except NoReply as problem:
        return str(problem)
    return None


def chat(case: dict[str, Any], probe: dict[str, Any]) -> dict[str, Any]:
    params = {**case.get("chat_defaults", {}), **probe.get("params", {})}
    limit = {} if "max_completion_tokens" in params else {"max_tokens": 512}
    model = probe.get("model") or first_model(case["ready"])
    return {"model": model, "messages": [{"role": "user", "content": probe["chat"]}], **limit, **params}


def first_model(origin: str) -> str:
    with suppress(*TROUBLES, ValueError, LookupError, TypeError):
        return str(json.loads(ask(urljoin(origin, "/v1/models"), None, 5)[1])["data"][0]["id"])
    return "default"


def reply_in(answer: str) -> str:
    """Whole or streamed."""
    lines = [line[5:] for line in answer.split("\n") if line.startswith("data:")] or [answer]
    choices = [choice for line in lines if line.strip() != "[DONE]" for choice in json.loads(line)["choices"][:1]]
    parts = [choice.get("message") or choice.get("delta") or {} for choice in choices]
    return "".join(part.get("content") or part.get("reasoning_content") or "" for part in parts)


def ask(url: str, body: Any, seconds: float) -> tuple[int, str]:
    deadline, parts, content = time.monotonic() + seconds, urlsplit(url), b""
    target = quote(parts.path or "/", "/%:@+=,") + (f"?{quote(parts.query, '/%:@+=,&')}" if parts.query else "")
    data, headers = (None, {}) if body is None else (json.dumps(body).encode(), {"Content-Type": "application/json"})
    with closing(connect(parts.scheme, parts.netloc, seconds)) as connection:
        connection.request("GET" if body is None else "POST", target, data, headers)
        response = connection.getresponse()
        while chunk := response.read1(65536):
            content += chunk
            if time.monotonic() > deadline:
                raise socket.timeout
        return response.status, content.decode(errors="replace")


def connect(scheme: str, address: str, seconds: float) -> http.client.HTTPConnection:
    if scheme != "https":
        return http.client.HTTPConnection(address, timeout=seconds)
    # The server is the case's own, with whatever certificate it made for itself.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return http.client.HTTPSConnection(address, timeout=seconds, context=context)
