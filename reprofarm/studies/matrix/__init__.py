"""The regression matrix: does each known bug still reproduce, does each fix still hold, and what does a stack break?

`study` takes the user's choices, and `pool` finds out which runners answer. `plan` lists the cells and the machines
for each. `scheduler` starts builds and runs as `capacity` allows. `executor` builds and runs one cell, and
`confirmation` repeats it until a changed verdict can be trusted. `inputs` shows whether a stored cell can be reused.
"""
