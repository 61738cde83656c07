"""Runs a command in Linux namespaces, for machines that have no container engine."""
