"""Finds a machine's GPUs and DCUs, matches them to a request, leases them, and gives them to a container."""
