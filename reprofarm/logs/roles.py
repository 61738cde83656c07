"""Decides each failure's role: a cause, a consequence of another failure, or an error that the program survived."""

from __future__ import annotations

import re
from typing import Sequence

from .lines import LogLine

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

# Code uses these for control flow, so what it raises while handling one says more than they do.
_CONTROL_FLOW_ERRORS = frozenset(
    ("KeyError", "IndexError", "AttributeError", "StopIteration", "StopAsyncIteration", "WouldBlock", "EndOfStream")
)
_IMPORT_ERRORS = frozenset(("ImportError", "ModuleNotFoundError", "PackageNotFoundError"))
RECOVERY = re.compile(
    r"(?i)\b(?:(?:falling|fell|falls) back|(?:using|with) (?:\w+ )?fallback|fallback to|continuing|carrying on|retrying"
    r"|ignoring|skipping|recovered|harmless|startup complete|ready to roll)\b|回退到|已忽略|继续运行|正在重试"
)
_SHUTTING_DOWN = re.compile(r"(?i)shut|abort|terminat|kill|exit|finish|clos|stop|wait|clean|\" 5\d\d")
_CHILD_FAILED = re.compile(r"sigquit from a child|SIGQUIT received")
_INFO_LINES_OF_A_SURVIVOR = 3


class PartialFailure:
    """A failure while it is being read. Later lines can still change its message, its frames or its role."""

    def __init__(self, kind: str, type: str, message: str, line: LogLine, role: str = "cause") -> None:
        self.kind = kind
        self.type = type
        self.message = [message]  # its lines
        self.line = line
        self.role = role
        self.is_warning = False  # it was logged as a warning
        self.frames: list[str] = []
        self.successor: PartialFailure | None = None  # the next error of its chain
        self.was_context = False  # the successor was raised while handling it, not from it


class RecoveryDetector:
    """Reads what one process logs after an exception, and changes the exception's role if the process went on."""

    def __init__(self, failure: PartialFailure) -> None:
        self._failure = failure
        self._is_import_error = class_name(failure.type) in _IMPORT_ERRORS  # often of an optional module
        self._is_watching = failure.role == "cause"
        self._info_lines = 0

    def read(self, line: LogLine) -> None:
        """Reads the process's next line."""
        if not self._is_watching or line.indent:
            return
        if _CHILD_FAILED.search(line.body, 0, 400):
            # The process did die, and the lines since the exception came from its siblings.
            self._failure.role = "cause"
            self._is_watching = False
        elif line.level != "error" and RECOVERY.search(line.body, 0, 400):
            self._failure.role = "handled" if self._is_import_error else "survived"
        elif line.level == "info" and not _SHUTTING_DOWN.search(line.body, 0, 400):
            self._info_lines += 1
            went_on = self._is_import_error or self._info_lines >= _INFO_LINES_OF_A_SURVIVOR
            if self._failure.role == "cause" and went_on:
                self._failure.role = "survived"


def class_name(type: str) -> str:
    """Returns the name of a class without its module."""
    return type.rpartition(".")[2]


def settle_roles(failures: Sequence[PartialFailure]) -> None:
    """Gives each failure its final role, once the whole log has been read."""
    # If the last error of a chain did no harm, neither did the errors before it.
    for failure in reversed(failures):
        if failure.successor and failure.successor.role in ("harmless", "handled", "survived"):
            failure.role = failure.successor.role
    for failure in failures:
        if failure.kind == "exception" and failure.role not in ("harmless", "handled") and _is_wrapper(failure):
            failure.role = "wrapper"
    for failure in failures:
        was_control_flow = failure.was_context and class_name(failure.type) in _CONTROL_FLOW_ERRORS
        if was_control_flow and failure.successor and failure.successor.role == failure.role:
            failure.role = "handled"


def _is_wrapper(failure: PartialFailure) -> bool:
    return bool(_WRAPPER.search(f"{class_name(failure.type)}: {failure.message[0][:400]}"))
