"""Talks to a Docker engine, for both the image builder and the runners."""
