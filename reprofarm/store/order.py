"""The times that put stored things in order.

Such a time is the clock's, unless something was stored under a clock that was ahead. It is then just after that thing's
time, so that what is stored later always sorts later.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

_TICK = timedelta(milliseconds=1)  # the finest that a run's id tells apart
_TIME = re.compile(r"[0-8]\d{7}T\d{6}\.\d{3,6}Z")


def time_after(earlier: datetime | None, now: datetime) -> datetime:
    """Returns `now`, or the first time after `earlier` if `now` is not later."""
    if earlier is None:
        return now
    return max(now, earlier + _TICK)


def latest_time(names: Iterable[str]) -> datetime | None:
    """Returns the latest time that begins one of the names. Other names are the user's own, and are passed over."""
    for name in sorted(names, reverse=True):
        if written := _TIME.match(name):
            with suppress(ValueError):
                return datetime.fromisoformat(written[0])
    return None


def name_after(names: Iterable[str], now: datetime) -> str:
    """Returns a time as a file's name, which sorts after all of `names`."""
    return f"{time_after(latest_time(names), now):%Y%m%dT%H%M%S.%f}Z"
