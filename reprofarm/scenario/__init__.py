"""Scenario and pool files: what they hold, how they are read and checked, and how a change applies to a setup.

Start at `schema.py`, which has the loaded values. A file becomes one of them in three steps: `document.py` parses its
YAML into nodes, `readers.py` turns nodes into values by a table of keys, and `loading.py` holds the scenario's tables.
"""
