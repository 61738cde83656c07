"""Fetches models from a hub into a shared cache, and pins their commits in the lock.

`mounts.fetch_assets` is the entry point. A model that is not cached goes through `download`, which asks one of `hubs`.
"""
