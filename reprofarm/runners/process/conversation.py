"""Sends a job to the agent, and reads its records until the evidence is complete."""

import os
import selectors
import subprocess
import threading
import time

from reprofarm.errors import FarmFault
from reprofarm.runners.agent_client import AgentStreamParser
from reprofarm.verdict.evidence import Evidence

SILENCE_SECONDS = 120  # the agent speaks every five
_GLANCE_SECONDS = 0.2


def converse(
    agent: "subprocess.Popen[bytes]", job: bytes, recording: AgentStreamParser, cancelled: threading.Event
) -> Evidence:
    assert agent.stdin and agent.stdout and agent.stderr
    _send(agent.stdin.fileno(), job)
    complaint, heard = b"", time.monotonic()
    with selectors.DefaultSelector() as streams:
        for stream in (agent.stdout, agent.stderr):
            streams.register(stream, selectors.EVENT_READ)
        while streams.get_map() and not recording.evidence:
            for ready, _ in streams.select(_GLANCE_SECONDS):
                if not (data := os.read(ready.fd, 2**16)):
                    streams.unregister(ready.fileobj)
                elif ready.fileobj is agent.stdout:
                    recording.feed(data)
                    heard = time.monotonic()
                else:
                    complaint = (complaint + data)[-1000:]
            _check(cancelled, heard)
    if recording.evidence is None:
        cause = complaint.decode(errors="replace").strip() or "it was killed"
        raise FarmFault(f"the run ended before its evidence was complete: {cause}")
    return recording.evidence


def _send(descriptor: int, job: bytes) -> None:
    """The stream stays open, as the agent ends when it closes."""
    rest = memoryview(job)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    except BrokenPipeError:
        return  # it never started, and its standard error says why


def _check(cancelled: threading.Event, heard: float) -> None:
    if cancelled.is_set():
        raise FarmFault("the run was cancelled")
    if time.monotonic() - heard > SILENCE_SECONDS:
        raise FarmFault(f"the agent was silent for {SILENCE_SECONDS} s")
