"""Decides, pair by pair, whether a change removes a bug whose rate is unknown.

Runs come in pairs: one unchanged, one changed. If the change does nothing, a reproduction is as likely to fall on
either side. So the chance that the first five all fall on the unchanged side is at most 1/32, whatever the bug's rate.
No estimate of the rate is needed, so one lucky early reproduction cannot mislead.
"""

import math
from typing import Literal

REPRODUCTIONS_NEEDED = 5
DEFAULT_BUDGET = 60
_CHANCE_OF_A_MISS = 0.05

Decision = Literal["fixed", "not-fixed", "different", "unproven"]


def decide(seen_before: int, seen_after: int, different_after: int, runs_left: int) -> Decision | None:
    """Returns the decision on a change, or None if another pair of runs is needed.

    `seen_before` and `seen_after` count the reproductions without and with the change. `different_after` counts the
    changed runs that failed in another way. Both sides must have had the same number of runs.
    """
    if seen_after:
        return "not-fixed"
    if seen_before and different_after:
        return "different"
    if seen_before >= REPRODUCTIONS_NEEDED:
        return "fixed"
    still_needed = 1 if different_after else REPRODUCTIONS_NEEDED - seen_before
    if runs_left < 2 * still_needed:
        return "unproven"
    return None


def confidence(seen_before: int) -> float:
    """Returns the confidence in a change that stayed clean while the unchanged side reproduced this many times."""
    return 1 - 0.5**seen_before


def highest_rate(clean_runs: int) -> float:
    """Returns the highest rate at which a bug stays away for this many runs 5% of the time."""
    return float(1 - _CHANCE_OF_A_MISS ** (1 / clean_runs))


def clean_runs_for(max_rate: float) -> int:
    """Returns how many clean runs it takes to bring `highest_rate` down to `max_rate`."""
    if max_rate >= 1:
        return 1
    return math.ceil(math.log(_CHANCE_OF_A_MISS) / math.log1p(-max_rate))
