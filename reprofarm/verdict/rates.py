"""Estimates how often a bug appears, from a count of runs."""

import math

from reprofarm.value import Value

_Z_95 = 1.959964


class Rate(Value, frozen=True):
    """The share of runs that show a bug, with its 95% confidence interval."""

    estimate: float
    low: float
    high: float


def rate_of(seen: int, runs: int) -> Rate:
    """Returns the rate of a bug that `seen` of `runs` showed.

    The interval is Wilson's, which stays valid for few runs and for rates of 0 and 1.
    """
    share = seen / runs
    spread = _Z_95**2 / runs
    centre = (share + spread / 2) / (1 + spread)
    half_width = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    low = max(0, centre - half_width)
    high = min(1, centre + half_width)
    return Rate(round(share, 4), round(low, 4), round(high, 4))
