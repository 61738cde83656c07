"""Copied into an export, to run on the image's own Python: the standard library of 3.8 only."""
