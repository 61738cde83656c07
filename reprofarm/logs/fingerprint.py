"""Computes a failure's fingerprint: a hash that is the same in every run, and in a report and its minimal case."""

from __future__ import annotations

import hashlib
import re
from typing import Sequence

from .lines import DECORATION, undecorated

# Raise this with any change that gives a known failure another fingerprint.
VERSION = "v1"

# Standard advice and details, at which the meaningful part of a message ends.
_BOILERPLATE = re.compile(
    r"(?:CUDA|HIP) kernel errors might be|For debugging consider|Compile with `|Search for `|Exception raised from"
    r"|Tried to allocate|current device:|\(Agent handle[^)]{0,40}\)(?! on)"
)
# What differs from run to run: URLs, times, paths, addresses, hosts, numbered things, sizes and durations.
_VOLATILE = (
    r"\b[a-z]{2,8}://\S+",
    r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d:\d\d[.,\d]*Z?)?|\b\d\d?:\d\d:\d\d[.,\d]*|\b\d{8}-\d{6}\b",
    r"(?<![\w/.])(?:~|\.{1,2})?/[^\s'\"`,;:()\[\]]+(?::\d+)*|\b[A-Za-z]:\\[^\s'\"]+",
    r"\b0x[0-9a-f]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z\d])(?=\d{0,63}[a-f])[0-9a-f]{16,64}\b",
    r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+|', \d+)?|\blocalhost:\d+",
    r"(?<![a-z])(?:pid|tid|port|rank|line|node|process|thread|worker|device|gpu|dcu|hcu|cuda|seqnum)"
    r"(?:\(s\))?[ =:#_-]{0,3}\d+|(?<![a-z])[dtpe]p\d+\b|(?<=\.)(?:py|cpp|cc|cu|cuh|hip|h|c):\d+",
    r"(?<![\w.])\d+(?:\.\d+)? ?(?:[kmgt]i?b|bytes|ms|us|s|secs?|(?:milli)?seconds?|minutes?)\b",
)
_VOLATILE_TEXT = re.compile("|".join(_VOLATILE), re.IGNORECASE | re.ASCII)
_LOST_IN_PASTING = re.compile(r"[\s_*`\\]")  # what Markdown or a lost newline may remove
_FULL_WIDTH_TO_ASCII = str.maketrans("：，（）“”‘’", ":,()\"\"''")

# Messages that many unrelated bugs share.
_GENERIC = re.compile(
    r"(?i)^\W*\d*\W*$|^(?:CUDA|HIP|ROCm|NCCL|RCCL|Triton) (?:error|out of memory)|^out of memory|BLAS_STATUS_"
    r"|^'NoneType' object|index out of range|(?:division|modulo) by zero|values to unpack|^maximum recursion"
    r"|^(?:timed out|timeout|failed|error|unknown error|not implemented|invalid argument|assertion failed)\W*$"
    r"|^std::bad_alloc|^\[Errno \d+\]"
)
# Frames that only pass a call on, spelled as Markdown leaves them.
_DISPATCH_FRAME = re.compile(
    r"ops\.py:|module\.py:(?:wrapped)?callimpl|contextlib\.py:|device\.py:torchfunction|(?:jit|autotuner|driver)\.py:"
    r"|(?:init|streams)\.py:synchronize"
)


def fingerprint(kind: str, type: str, message: str, frames: Sequence[str] = ()) -> str:
    """Returns the fingerprint of a failure.

    The frames count only if the message is generic, and then only the innermost one.
    """
    headline = "" if kind == "signal" else _headline(message)
    stable_text = _LOST_IN_PASTING.sub("", _VOLATILE_TEXT.sub("#", headline))[:300].rstrip(".。")
    class_name = _LOST_IN_PASTING.sub("", type.rpartition(".")[2])
    frame = ""
    if is_generic(kind, message):
        frame = _innermost_frame(frames)
    identity = "\n".join((kind, class_name, stable_text, frame))
    return VERSION + ":" + hashlib.sha256(identity.encode("utf-8", "replace")).hexdigest()[:16]


def is_generic(kind: str, message: str) -> bool:
    """Returns whether many unrelated bugs give this message."""
    return kind in ("signal", "gpu-fault", "hang") or bool(_GENERIC.search(_headline(message)))


def stable_stretches(message: str) -> list[str]:
    """Returns the parts of a message's first line that another run would print too, each exactly as logged."""
    first_line = message[:2000].partition("\n")[0]
    first_line = _BOILERPLATE.split(first_line, maxsplit=1)[0]
    parts = []
    for piece in DECORATION.split(first_line):
        parts += _VOLATILE_TEXT.split(piece)
    return parts


def _headline(message: str) -> str:
    """Returns the first line, with the second if the first only introduces it.

    Later lines are advice, and reports often leave them out.
    """
    normalized = message[:2000].replace("\\_", "_").translate(_FULL_WIDTH_TO_ASCII)
    lines = undecorated(normalized).splitlines() or [""]
    headline = lines[0]
    if headline.rstrip().endswith(":") or " validation error" in headline:
        headline = " ".join(lines[:2])
    return _BOILERPLATE.split(headline, maxsplit=1)[0].strip()


def _innermost_frame(frames: Sequence[str]) -> str:
    """Returns the innermost frame that does more than pass a call on."""
    for frame in reversed(frames):
        name = _LOST_IN_PASTING.sub("", frame.rpartition("/")[2])
        if not _DISPATCH_FRAME.match(name):
            return name
    return ""
