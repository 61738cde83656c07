"""Decides what part each failure played: a cause, a consequence of another, or something the program lived through."""

from __future__ import annotations

import re
from typing import Sequence

from .finding import PartialFailure
from .lines import Line

# Errors that only say that something else failed. Each is searched for in "Class: message".
_WRAPPERS = (
    r"^(?:EngineDead|AsyncEngineDead|MQEngineDead|EngineGenerate|MQClientClosed|ChildFailed|CalledProcess)Error",
    r"^(?:RayTask|RayActor|ActorDied|ActorUnavailable|WorkerCrashed|RayChannel|RayChannelTimeout|Retry)Error",
    r"^(?:ProcessRaisedException|ProcessExitedException|BrokenProcessPool|ServerClosed|(?:Base)?ExceptionGroup)",
    r"^(?:KeyboardInterrupt|SystemExit|CancelledError|SignalException|GeneratorExit|Empty):",
    r"^(?:EOF|BrokenPipe|Connection|ConnectionReset|ConnectionRefused|Connect|APIConnection|RemoteProtocol|URL)Error",
    r"^(?:RemoteDisconnected|ProtocolError|MaxRetryError|NewConnectionError|ChunkedEncodingError|ReadError)",
    r"^(?:InternalServerError|ServerDisconnectedError|IncompleteReadError|ClientConnectorError|TimeoutError: ?$)",
    r"^(?:HTTPError|HTTPStatusError|HTTPException|AssertionError|RuntimeError): .{0,40}"
    r"(?:(?:HTTP|[Ss]tatus|[Cc]ode|[Ee]rror)\W{0,3}(?:Error )?5\d\d\b"
    r"|\b5\d\d (?:Server|Internal|== 200)|(?<=: )5\d\d$)",
    r"^KeyError: 'choices'",
    r"(?i:see|check) (?:the )?(?:root cause|stack ?trace|logs?|errors?) (?:above|for)",
    r"(?:Engine core|WorkerProc|Engine process) (?:initialization failed|failed to start)",
    r"Background loop (?:has errored|is stopped)|Task finished unexpectedly|Engine loop (?:has died|is not running)",
    r"(?:[Ww]orker|[Pp]rocess|[Ss]erver|[Ss]cheduler|Executor)\b.{0,60}"
    r"\b(?:died|is dead|(?:exited|terminated) unexpectedly)",
    r"^RuntimeError: (?:cancelled|Executor failed|Event loop is closed|No response returned|Start sub pool failed)",
    r"RPC call to \w+ timed out|Initialization failed\. Please see|Failed to launch model, detail",
    r"Connection (?:closed|reset) by (?:peer|remote)|remote process exited|Failed to recv, got 0 bytes",
    r"failed to be inspected|backend='\w+' raised:|^RuntimeError: Error building extension",
    r"^ValueError: Failed to (?:load model from file|create llama_context)",
)
_WRAPPER = re.compile("|".join(_WRAPPERS))

# Code catches these to steer by, so what it raises while handling one says more than they do.
_STEERING = frozenset(
    ("KeyError", "IndexError", "AttributeError", "StopIteration", "StopAsyncIteration", "WouldBlock", "EndOfStream")
)
_OPTIONAL = frozenset(("ImportError", "ModuleNotFoundError", "PackageNotFoundError"))
RECOVERY = re.compile(
    r"(?i)\b(?:(?:falling|fell|falls) back|(?:using|with) (?:\w+ )?fallback|fallback to|continuing|carrying on|retrying"
    r"|ignoring|skipping|recovered|harmless|startup complete|ready to roll)\b|回退到|已忽略|继续运行|正在重试"
)
_WINDING_DOWN = re.compile(r"(?i)shut|abort|terminat|kill|exit|finish|clos|stop|wait|clean|\" 5\d\d")
_CHILD_FAILED = re.compile(r"sigquit from a child|SIGQUIT received")
_SIGNS_OF_LIFE = 3


class Aftermath:
    """Watches what one process logs after an exception, for signs that it lived on."""

    def __init__(self, finding: PartialFailure) -> None:
        self._finding = finding
        self._optional = class_name(finding.type) in _OPTIONAL
        self._watching = finding.role == "cause"
        self._signs = 0

    def read(self, line: Line) -> None:
        if not self._watching or line.indent:
            return
        if _CHILD_FAILED.search(line.body, 0, 400):  # the signs of life were its siblings'
            self._finding.role, self._watching = "cause", False
        elif line.level != "error" and RECOVERY.search(line.body, 0, 400):
            self._finding.role = "handled" if self._optional else "survived"
        elif line.level == "info" and not _WINDING_DOWN.search(line.body, 0, 400):
            self._signs += 1
            if self._finding.role == "cause" and (self._optional or self._signs >= _SIGNS_OF_LIFE):
                self._finding.role = "survived"


def class_name(type: str) -> str:
    return type.rpartition(".")[2]


def settle_roles(findings: Sequence[PartialFailure]) -> None:
    """Backwards, since a chain shares the fate of its last error."""
    for finding in reversed(findings):
        if finding.successor and finding.successor.role in ("harmless", "handled", "survived"):
            finding.role = finding.successor.role
    for finding in findings:
        if finding.kind == "exception" and finding.role not in ("harmless", "handled") and _is_wrapper(finding):
            finding.role = "wrapper"
    for finding in findings:
        steered = finding.was_context and class_name(finding.type) in _STEERING
        if steered and finding.successor and finding.successor.role == finding.role:
            finding.role = "handled"


def _is_wrapper(finding: PartialFailure) -> bool:
    return bool(_WRAPPER.search(f"{class_name(finding.type)}: {finding.message[0][:400]}"))
