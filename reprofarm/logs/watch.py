"""Watches a growing log for a bug, so that a run can stop as soon as it has appeared."""

from __future__ import annotations

from typing import Any, Mapping

from .failures import Scan, scan
from .lines import plain
from .matching import error_key, is_out_of_bounds, match_scan
from .patterns import captures, occurs

_LEAD_IN = 8 * 1024  # read only to know what the lines after it are: its own first lines have lost their context
_CONTEXT = 32 * 1024  # kept from one look to the next, the lead-in included
_STEP = 256 * 1024  # the most that is taken in at once, and the longest line that is waited for


class BugWatcher:
    """Agrees with `match_log` on the stream so far, for any match that spans less than the context."""

    def __init__(self, bug: Mapping[str, Any], *, ignores_warnings: bool = False) -> None:
        self._ignores_warnings = ignores_warnings
        self._bug: dict[str, Any] = {key: bug.get(key) for key in ("exception", "message", "log", "regex", "metric")}
        self._unseen = {key for key in (error_key(bug), "log", "regex") if key and bug.get(key) is not None}
        self._watching = bool(self._unseen) or bug.get("metric") is not None
        self._value: float | None = None
        self._context = ""
        self._context_is_cut = False
        self._pending = ""

    def feed(self, text: str) -> bool:
        """Whether every condition has been seen. Empty text also looks at a last line that has no newline yet."""
        if not self._watching:
            return False
        for start in range(0, len(text), _STEP):
            self._take(text[start : start + _STEP])
        unseen, value = self._unseen, self._value
        if not text and self._pending:  # the line may yet go on, so what it shows is not kept
            unseen, value = self._look(plain(self._pending))
        return not unseen and (self._bug["metric"] is None or is_out_of_bounds(self._bug["metric"], value))

    def _take(self, text: str) -> None:
        pending = self._pending + text
        end = pending.rfind("\n", len(self._pending)) + 1
        if len(pending) - end > _STEP:  # keep back enough that no colour code or number is cut in two
            end = max(pending.rfind(" ", -_LEAD_IN), pending.rfind("\r", -_LEAD_IN, -1)) + 1 or len(pending)
        fresh, self._pending = plain(pending[:end]), pending[end:]
        if fresh:
            self._unseen, self._value = self._look(fresh)
            window = self._context + fresh
            self._context, self._context_is_cut = window[-_CONTEXT:], self._context_is_cut or len(window) > _CONTEXT

    def _look(self, fresh: str) -> tuple[set[str], float | None]:
        """What would be unseen, and the metric's value, after `fresh`. Parses only if a cheap test says it may pay."""
        window = self._context + fresh
        if not self._may_measure(fresh) and not any(self._may_show(key, window, fresh) for key in self._unseen):
            return self._unseen, self._value
        match = match_scan(self._bug, self._scan(window))
        unseen = {key for key in self._unseen if not match.held[key]}
        return unseen, self._value if match.metric is None else match.metric

    def _may_measure(self, fresh: str) -> bool:
        metric = self._bug["metric"]
        return bool(metric and captures(metric["regex"], self._context[-1024:] + fresh))

    def _may_show(self, key: str, window: str, fresh: str) -> bool:
        if key == "regex":
            return occurs(self._bug["regex"], window)
        if key == "log":
            return self._bug["log"] in window[-len(fresh) - len(self._bug["log"]) :]
        words = [(self._bug["exception"] or "").rpartition(".")[2], *(self._bug["message"] or "").split()]
        return words[-1] in window[-len(fresh) - len(words[-1]) :] and all(word in window for word in words)

    def _scan(self, window: str) -> Scan:
        scanned = scan(window)
        skipped = window.count("\n", 0, _LEAD_IN) if self._context_is_cut else 0
        failures = [failure for failure in scanned.failures if failure.line > skipped]
        if self._ignores_warnings:
            failures = [failure for failure in failures if not failure.is_warning]
        return Scan(failures, scanned.output.split("\n", skipped)[-1])
