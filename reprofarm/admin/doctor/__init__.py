"""Checks whether this machine and each runner can run scenarios. Each fault comes with a hint."""
