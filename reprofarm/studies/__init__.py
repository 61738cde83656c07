"""Questions about a scenario, such as whether a fix works. Each is answered only by combining runs.

One run goes through three modules: `repro` takes the user's choices, `placement` picks a setup and a runner, and
`trial` builds the setup, runs it, judges the run and stores the result.
"""
