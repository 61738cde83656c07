"""Resolves pins into locks, and reads and writes lock files."""
