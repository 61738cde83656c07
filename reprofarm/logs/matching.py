"""Decides which of a bug's conditions a log shows."""

from __future__ import annotations

import re
from typing import Any, Mapping, NamedTuple, Sequence

from .failures import Failure, Scan, root_cause, scan
from .patterns import captures, occurs


class LogMatch(NamedTuple):
    held: dict[str, bool]  # an entry for each given condition that a log can decide
    failure: Failure | None  # the error or signal that matched
    metric: float | None  # the last value logged
    failures: list[Failure]


def match_log(bug: Mapping[str, Any], text: str) -> LogMatch:
    return match_scan(bug, scan(text))


def log_shows(conditions: Mapping[str, Any], text: str) -> bool:
    """Whether the `log` and `regex` conditions that are given all hold."""
    if conditions.get("log") is None and conditions.get("regex") is None:
        return True
    return all(_text_conditions(conditions, scan(text).output).values())


def match_scan(bug: Mapping[str, Any], scanned: Scan) -> LogMatch:
    held = _text_conditions(bug, scanned.output)
    error = death = value = None
    key = error_key(bug)
    if key:
        error = _best(matching_errors(bug, scanned.failures))
        held[key] = error is not None
    if bug.get("signal") is not None:
        death = _best([each for each in scanned.failures if each.kind == "signal" and each.type == bug["signal"]])
        held["signal"] = death is not None
    if bug.get("metric") is not None:
        value = last_value(bug["metric"]["regex"], scanned.output)
        held["metric"] = is_out_of_bounds(bug["metric"], value)
    return LogMatch(held, error or death, value, scanned.failures)


def error_key(bug: Mapping[str, Any]) -> str | None:
    """The entry of `held` that stands for `exception` and `message` together."""
    return next((key for key in ("exception", "message") if bug.get(key) is not None), None)


def last_value(pattern: str, output: str) -> float | None:
    """Returns the last number that the regex captures. That may be `nan` or `inf`."""
    numbers = map(_number, reversed(captures(pattern, output)))
    return next((number for number in numbers if number is not None), None)


def is_out_of_bounds(metric: Mapping[str, Any], value: float | None) -> bool:
    below, above = metric.get("below"), metric.get("above")
    return value is not None and ((below is not None and value < below) or (above is not None and value > above))


def _number(text: str) -> float | None:
    try:
        return float(re.sub(r",(?=\d{3}\b)", "", text).rstrip(".,"))
    except ValueError:
        return None


def _text_conditions(conditions: Mapping[str, Any], output: str) -> dict[str, bool]:
    held = {}
    if conditions.get("log") is not None:
        held["log"] = conditions["log"] in output
    if conditions.get("regex") is not None:
        held["regex"] = occurs(conditions["regex"], output)
    return held


def matching_errors(bug: Mapping[str, Any], failures: Sequence[Failure]) -> list[Failure]:
    """Returns the failures that have the bug's `exception` and `message`."""
    wanted = bug.get("exception")
    words = re.compile(r"\s*".join(re.escape(word) for word in (bug.get("message") or "").split()))
    return [
        failure
        for failure in failures
        if (wanted is None or _is_class(failure, wanted)) and words.search(f"{failure.message}\n{failure.detail}")
    ]


def _is_class(failure: Failure, wanted: str) -> bool:
    """Either side may leave out the module; where both give one, the package must agree, as classes move inside it."""
    logged, named = failure.type.split("."), wanted.split(".")
    same_package = len(logged) == 1 or len(named) == 1 or named[0] in logged
    return failure.kind != "signal" and logged[-1] == named[-1] and same_package


def _best(matches: Sequence[Failure]) -> Failure | None:
    return root_cause(matches) or next(iter(matches), None)
