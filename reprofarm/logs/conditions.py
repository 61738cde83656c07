"""The conditions of `expect.bug` and `expect.healthy`, in their JSON form."""

from __future__ import annotations

from typing import TypedDict


class MetricCondition(TypedDict):
    """A number in the log, captured by the first group of `regex`, that is on the wrong side of a limit."""

    regex: str
    below: float | None
    above: float | None


class Conditions(TypedDict, total=False):
    """The fields of `Bug` in `scenario/schema.py` that a scenario sets. `Healthy` has only `log` and `regex`."""

    exception: str
    message: str
    log: str
    regex: str
    exit: int
    signal: str
    status: int
    reply: str
    min_share: float
    metric: MetricCondition
    hang: bool
