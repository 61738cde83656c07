"""Builds container images, one layer at a time. `builder.py` is the way in."""
