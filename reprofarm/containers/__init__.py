"""A Docker engine, as both the builder and the Docker runner use it."""
