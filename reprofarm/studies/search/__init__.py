"""What `bisect`, `minimize` and `sweep` share.

`counts` and `boundary` are the algorithm, and are pure: they only decide which points to run. `context` chooses the
setup and the runner, and `session` builds and runs the points.
"""
