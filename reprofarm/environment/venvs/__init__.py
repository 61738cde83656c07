"""Builds virtual environments, for the process runner."""
