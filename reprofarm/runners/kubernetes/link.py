"""The connection to a pod's keeper, by `exec`. It is made again whenever it breaks, and no byte is lost or repeated.

A container's log would not do: the kubelet rotates it, and it can be resumed only by the second.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from reprofarm.errors import FarmFault
from reprofarm.runners.agent_client import AgentStreamParser
from reprofarm.runners.kubernetes.api import ANSWER_SECONDS, ApiFault, Object, Stream, connection_faults
from reprofarm.runners.kubernetes.given import Given
from reprofarm.runners.kubernetes.manifest import CONTAINER
from reprofarm.runners.kubernetes.pod import pod_command
from reprofarm.runners.kubernetes.submission import Outage, Submission
from reprofarm.runners.kubernetes.troubles import NodeFault, node_of
from reprofarm.verdict.evidence import Evidence

SILENCE_SECONDS = 120  # the agent speaks every five
_STDIN, _STDOUT = b"\0", b"\1"
_CHUNK = 64 * 1024
_BEAT_SECONDS = 2
_TICK_SECONDS = 0.25
_RETRY_SECONDS = 1


class Link:
    def __init__(self, submission: Submission, pod: Object, recording: AgentStreamParser) -> None:
        self._submission, self._pod, self._recording = submission, pod, recording
        self._patience = submission.order.settings.patience
        self._secret, self._offset, self._input = os.urandom(16).hex(), 0, b""
        self._outage, self._heard = Outage(self._patience), time.monotonic()

    def converse(self, input_for: Callable[[Given], bytes]) -> Evidence:
        """Asks `input_for` once, as soon as it is known what the pod was given."""
        while self._recording.evidence is None:
            self._submission.check()
            try:
                self._call(input_for)
            except ApiFault as fault:
                self._bear(fault)
        return self._recording.evidence

    def _bear(self, fault: ApiFault) -> None:
        if not self._outage.is_too_long(fault):
            return self._submission.pause(_RETRY_SECONDS)
        self._submission.check()
        if fault.is_denial:
            raise fault
        waited, node = f"the `patience` of {self._patience:g} s", node_of(self._pod)
        if self._submission.is_server_up:
            raise NodeFault(node, f"the node {node} was lost: its pod was out of reach for {waited} ({fault.said})")
        raise FarmFault(f"the API server was out of reach for {waited} ({fault.said})")

    def _call(self, input_for: Callable[[Given], bytes]) -> None:
        cluster, python = self._submission.cluster, self._submission.order.job.environment.python
        path = f"{cluster.pods}/{self._pod['metadata']['name']}"
        stream = cluster.api.execute(path, CONTAINER, pod_command(python, "relay"))
        try:
            given, output = self._greet(stream)
            self._outage.is_too_long(None)
            self._input = self._input or input_for(given)
            self._take(output)
            for start in range(given.received, len(self._input), _CHUNK):
                self._submission.check()
                _send(stream, self._input[start : start + _CHUNK])
                self._heard = time.monotonic()
            self._listen(stream)
        finally:
            with suppress(OSError):
                stream.shutdown()

    def _greet(self, stream: Stream) -> tuple[Given, bytes]:
        _send(stream, json.dumps({"secret": self._secret, "offset": self._offset}).encode() + b"\n")
        said, deadline = b"", time.monotonic() + ANSWER_SECONDS
        while b"\n" not in said:
            self._submission.check()
            said += _receive(stream)
            if time.monotonic() > deadline:
                raise ApiFault(0, "the pod did not answer")
        line, _, output = said.partition(b"\n")
        try:
            return msgspec.json.decode(line, type=Given), output
        except msgspec.DecodeError:
            raise FarmFault("the pod's answer is garbled") from None

    def _listen(self, stream: Stream) -> None:
        """The agent ignores what follows its bundle, and to the keeper it shows that the farm lives."""
        beaten = called = time.monotonic()
        while not self._take(_receive(stream)):
            self._submission.check()
            now = time.monotonic()
            if now - beaten > _BEAT_SECONDS:
                _send(stream, b"\n")
                beaten = now
            if now - max(self._heard, called) > min(ANSWER_SECONDS, max(self._patience / 2, 10)):
                self._doubt_the_silence(now - self._heard)

    def _doubt_the_silence(self, seconds: float) -> None:
        """A connection can die without a word, so the agent is blamed only after fresh ones were silent too."""
        if seconds > SILENCE_SECONDS + self._patience:
            raise FarmFault(f"the agent in the pod was silent for {seconds:.0f} s")
        raise ApiFault(0, "the connection to the pod fell silent")

    def _take(self, output: bytes) -> bool:
        if output:
            self._offset, self._heard = self._offset + len(output), time.monotonic()
            self._recording.feed(output)
        return self._recording.evidence is not None


def _send(stream: Stream, data: bytes) -> None:
    with connection_faults():
        stream.settimeout(ANSWER_SECONDS)
        stream.send_binary(_STDIN + data)


def _receive(stream: Stream) -> bytes:
    """The relay's output, or nothing after a moment. Any other stream speaks only when the relay has ended."""
    from websocket import ABNF, WebSocketTimeoutException

    with connection_faults(), suppress(WebSocketTimeoutException):
        stream.settimeout(_TICK_SECONDS)
        kind, message = stream.recv_data()
        if kind == ABNF.OPCODE_CLOSE or (message[:1] != _STDOUT and len(message) > 1):
            raise ApiFault(0, f"the connection to the pod ended: {message[1:300].decode(errors='replace').strip()}")
        return bytes(message[1:])
    return b""
