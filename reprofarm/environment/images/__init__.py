"""Builds container images, a layer at a time."""
