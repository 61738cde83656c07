"""The tasks that look after a workspace or a pool, such as gc, doctor and capture."""
