"""Builds virtual environments for the process runner. `builder.py` is the way in."""
