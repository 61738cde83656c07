"""Watches for each condition apart, so that each one's surroundings can be saved from a flood."""

from __future__ import annotations

from typing import Any, Mapping

from ..logs.patterns import SearchFailed, stand_by
from ..logs.watch import BugWatcher

_WATCHED = (("exception", "message"), ("log",), ("regex",))


class Sightings:
    def __init__(self, bug: Mapping[str, Any], healthy: Mapping[str, Any]) -> None:
        self.problem: str | None = None
        self._has_healthy_sign = bool(healthy)
        # A program may survive an error that it logs as a warning, and then show its health.
        self._of_bug = _watchers(bug, ignores_warnings=self._has_healthy_sign)
        self._of_health = _watchers(healthy, ignores_warnings=False)
        if "regex" in bug or "regex" in healthy:
            stand_by()

    @property
    def shows_bug(self) -> bool:
        return not self._of_bug

    @property
    def shows_health(self) -> bool:
        return self._has_healthy_sign and not self._of_health

    def feed(self, text: str) -> bool:
        """Whether the text ended a wait. Empty text looks at a last line that has no newline yet."""
        if self.problem:
            return False
        awaited = len(self._of_bug) + len(self._of_health)
        try:
            self._of_bug = [watcher for watcher in self._of_bug if not watcher.feed(text)]
            self._of_health = [watcher for watcher in self._of_health if not watcher.feed(text)]
        except SearchFailed as failure:
            self.problem = str(failure)
            return True
        return len(self._of_bug) + len(self._of_health) < awaited


def _watchers(conditions: Mapping[str, Any], *, ignores_warnings: bool) -> list[BugWatcher]:
    groups = [{key: conditions[key] for key in keys if key in conditions} for keys in _WATCHED]
    return [BugWatcher(group, ignores_warnings=ignores_warnings) for group in groups if group]
