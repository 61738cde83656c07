"""Finds the failures in a log, and matches a log against the conditions of a bug.

The judge, the agent and exports all use this package. So it needs only the standard library of Python 3.8, and its
modules import each other by relative names.

- `failures.scan` is the entry point for reading a log. `lines` splits the text, `tracebacks` reads Python's errors,
  `native` reads the other failures by the table in `forms`, and `roles` decides which of them are causes.
- `matching.match_scan` decides the conditions for a whole log, and `watch.BugWatcher` for one that is still growing.
  `conditions` lists them, and says what to edit for a new one.
"""
