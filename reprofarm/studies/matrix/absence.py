"""When a failure that earlier matrices saw may be called gone. Pure.

This is `verify`'s test with the earlier runs as the unchanged side: if nothing changed, the sightings were as likely
to fall on any of the runs, so the chance that all fell on the earlier ones needs no estimate of the rate.
"""

from math import exp, lgamma

from reprofarm.verdict.sequential import REPRODUCTIONS_NEEDED

CHANCE = 0.001  # far below `verify`'s 5%, since a matrix asks every night
STEADY_CHANCE = 0.05  # will do, at the end of the budget, for a failure that had never missed a run


def is_gone(seen: int, runs: int, absent: int, *, is_last_look: bool) -> bool:
    """It was `seen` in `runs`, and then not in `absent` more. One never seen is gone only when the budget is."""
    if not seen:
        return is_last_look
    chance = exp(_log_ways(runs, seen) - _log_ways(runs + absent, seen))
    if is_last_look and seen == runs:
        return chance <= STEADY_CHANCE
    return chance <= CHANCE and (is_last_look or absent >= REPRODUCTIONS_NEEDED)


def _log_ways(runs: int, seen: int) -> float:
    return lgamma(runs + 1) - lgamma(seen + 1) - lgamma(runs - seen + 1)
