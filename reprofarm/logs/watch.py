"""Watches a growing log for a bug, so that a run can stop as soon as it has appeared."""

from __future__ import annotations

from typing import Any, Mapping

from .conditions import WATCHED_KEYS
from .failures import Scan, scan
from .lines import plain
from .matching import error_key, is_out_of_bounds, match_scan
from .patterns import captures, occurs

# All three are in characters.
_CONTEXT = 32 * 1024  # how much earlier text is parsed again with each new piece
_LEAD_IN = 8 * 1024  # the start of the context, which may begin inside a traceback and so is parsed but not matched
_STEP = 256 * 1024  # the most that is parsed at once, and the longest line whose end is waited for


class BugWatcher:
    """Matches a log that arrives in pieces against the conditions of a bug, in constant memory.

    It agrees with `match_log` on the text so far, for any match that is shorter than the context. It watches the
    conditions of `conditions.WATCHED_KEYS`, and `metric`. With `ignores_warnings`, an exception that was logged as a
    warning does not count.
    """

    def __init__(self, bug: Mapping[str, Any], *, ignores_warnings: bool = False) -> None:
        self._ignores_warnings = ignores_warnings
        self._bug: dict[str, Any] = {key: bug.get(key) for key in (*WATCHED_KEYS, "metric")}
        self._unseen = {key for key in WATCHED_KEYS if bug.get(key) is not None}
        if error_key(bug) == "exception":
            self._unseen.discard("message")  # one entry of `held` stands for both
        self._is_watching = bool(self._unseen) or bug.get("metric") is not None
        self._metric_value: float | None = None
        self._context = ""
        self._context_is_cut = False
        self._partial_line = ""

    def feed(self, text: str) -> bool:
        """Takes the next piece of the log, and returns whether every condition has been seen.

        With empty text, it also matches a last line that has no newline yet. Raises SearchFailed.
        """
        if not self._is_watching:
            return False
        for start in range(0, len(text), _STEP):
            self._take(text[start : start + _STEP])
        unseen = self._unseen
        metric_value = self._metric_value
        if not text and self._partial_line:
            # The line may still go on, so what it shows is not remembered.
            unseen, metric_value = self._match(plain(self._partial_line))
        if unseen:
            return False
        return self._bug["metric"] is None or is_out_of_bounds(self._bug["metric"], metric_value)

    def _take(self, text: str) -> None:
        """Matches the lines that the text completes, and keeps the rest for later."""
        pending = self._partial_line + text
        end = pending.rfind("\n", len(self._partial_line)) + 1
        if len(pending) - end > _STEP:
            end = _end_of_last_word(pending)
        self._partial_line = pending[end:]
        new_text = plain(pending[:end])
        if not new_text:
            return
        self._unseen, self._metric_value = self._match(new_text)
        window = self._context + new_text
        self._context = window[-_CONTEXT:]
        if len(window) > _CONTEXT:
            self._context_is_cut = True

    def _match(self, new_text: str) -> tuple[set[str], float | None]:
        """Returns the conditions that would be unseen after the new text, and the metric's value.

        Parsing is slow, so it is skipped if quick tests show that the text can change nothing.
        """
        window = self._context + new_text
        may_change = self._may_measure(new_text) or any(self._may_show(key, window, new_text) for key in self._unseen)
        if not may_change:
            return self._unseen, self._metric_value
        match = match_scan(self._bug, self._scan(window))
        unseen = {key for key in self._unseen if not match.held[key]}
        if match.metric is None:
            return unseen, self._metric_value
        return unseen, match.metric

    def _may_measure(self, new_text: str) -> bool:
        metric = self._bug["metric"]
        return bool(metric and captures(metric["regex"], self._context[-1024:] + new_text))

    def _may_show(self, key: str, window: str, new_text: str) -> bool:
        """Returns False if the new text, which ends the window, surely does not make the condition hold."""
        if key == "regex":
            return occurs(self._bug["regex"], window)
        if key == "log":
            return _ends_in_new_text(self._bug["log"], window, new_text)
        if key in ("exception", "message"):
            class_name = (self._bug["exception"] or "").rpartition(".")[2]
            words = [class_name, *(self._bug["message"] or "").split()]
            return _ends_in_new_text(words[-1], window, new_text) and all(word in window for word in words)
        return True

    def _scan(self, window: str) -> Scan:
        """Scans the window, and leaves out what lies in its lead-in."""
        scanned = scan(window)
        skipped_lines = 0
        if self._context_is_cut:
            skipped_lines = window.count("\n", 0, _LEAD_IN)
        failures = [failure for failure in scanned.failures if failure.line > skipped_lines]
        if self._ignores_warnings:
            failures = [failure for failure in failures if not failure.is_warning]
        return Scan(failures, scanned.output.split("\n", skipped_lines)[-1])


def _end_of_last_word(line: str) -> int:
    """Returns where to cut a very long line, so that no colour code or number is cut in two."""
    separator = max(line.rfind(" ", -_LEAD_IN), line.rfind("\r", -_LEAD_IN, -1))
    if separator < 0:
        return len(line)
    return separator + 1


def _ends_in_new_text(wanted: str, window: str, new_text: str) -> bool:
    return wanted in window[-len(new_text) - len(wanted) :]
