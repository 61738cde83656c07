"""The timestamps that put stored runs, matrices and answers in order.

A timestamp is the clock's time, unless something was stored while the clock was ahead. It is then just after that
earlier timestamp, so that what is stored later always sorts later.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

_TICK = timedelta(milliseconds=1)  # the resolution of a run's id
_TIME = re.compile(r"[0-8]\d{7}T\d{6}\.\d{3,6}Z")


def time_after(earlier: datetime | None, now: datetime) -> datetime:
    """Returns `now`, or the first time after `earlier` if `now` is not later."""
    if earlier is None:
        return now
    return max(now, earlier + _TICK)


def latest_time(names: Iterable[str]) -> datetime | None:
    """Returns the latest time that begins one of the names. Other names are the user's own, and are ignored."""
    for name in sorted(names, reverse=True):
        match = _TIME.match(name)
        if match:
            with suppress(ValueError):
                return datetime.fromisoformat(match[0])
    return None


def name_after(names: Iterable[str], now: datetime) -> str:
    """Returns a time as a file name that sorts after all of `names`."""
    timestamp = time_after(latest_time(names), now)
    return f"{timestamp:%Y%m%dT%H%M%S.%f}Z"
