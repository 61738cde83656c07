"""Sizes, durations, shares and dates, as people write them. Each parser raises BadInput with the mend."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted

MAX_SECONDS = 30 * 86400

_AMOUNT = r"([0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_SECONDS_IN = {
    0.001: ("ms", "毫秒"),
    1: ("s", "sec", "secs", "second", "seconds", "秒"),
    60: ("m", "min", "mins", "minute", "minutes", "分", "分钟"),
    3600: ("h", "hr", "hrs", "hour", "hours", "小时"),
    86400: ("d", "day", "days", "天"),
}
_UNITS = {unit: seconds for seconds, units in _SECONDS_IN.items() for unit in units}
_MONTHS = "january february march april may june july august september october november december"
_CLOCK = (
    r"(?:t|,? ?|(?<=日))(?<![0-9])(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,][0-9]+)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)? ?(?:(?P<sign>[-+])(?P<hours>[01]?[0-9])(?::?(?P<minutes>[0-5][0-9]))?)?$"
)


def parse_size(written: str) -> int:
    """Bytes. Units are binary however they are spelled, as Docker's are."""
    found = re.fullmatch(_AMOUNT + r" ?(?:([kmgt])i?)?b?", _folded(written))
    size = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else 0
    # A small bare number means some unit that was left out.
    if not found or not (1 if found[2] else 2**20) <= size < 2**60:
        raise BadInput(f"{quoted(written)} is not a size; write a number with a unit, such as 128m or 16g")
    return size


def parse_duration(written: str) -> float:
    """Seconds, from `90`, `1.5h` or `1h30m`."""
    folded = _folded(written)
    part = _AMOUNT + r" ?([^\W0-9]+) ?"
    parts = re.findall(part, folded) if re.fullmatch(f"(?:{part}){{1,4}}", folded) else []
    if re.fullmatch(_AMOUNT, folded):
        parts = [(folded, "s")]
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise BadInput(f"{quoted(written)} is not a duration; write seconds, or a unit as in 90s, 30m or 1h30m")
    seconds = float(sum(float(amount) * _UNITS[unit] for amount, unit in parts))
    if not 0 < seconds <= MAX_SECONDS:
        raise BadInput(f"{quoted(written)} is out of range; give more than 0 seconds and at most 30 days")
    return seconds


def parse_share(written: str) -> float:
    found = re.fullmatch(_AMOUNT + r" ?(%?)", _folded(written))
    share = float(found[1]) / (100 if found[2] else 1) if found else 0
    if not 0 < share <= 1:
        raise BadInput(f"{quoted(written)} is not a share; write a number above 0 and at most 1, such as 0.5, or 50%")
    return share


def parse_moment(written: str) -> datetime:
    """A time in UTC. A bare date is the last second of that UTC day."""
    folded = _folded(written)
    clock = re.search(_CLOCK, folded)
    try:
        year, month, day = _day(folded[: clock.start()] if clock else folded)
        if not 1970 <= year <= 2999:
            raise ValueError(year)
        midnight = datetime(year, month, day, tzinfo=UTC)
        return _at(midnight, clock) if clock else midnight.replace(hour=23, minute=59, second=59)
    except ValueError:
        raise BadInput(f"{quoted(written)} is not a date; write it as 2024-06-12 or 2024-06-12T08:00:00Z") from None


def _folded(written: str) -> str:
    """Full-width digits and signs become ordinary ones. Nothing valid is long, so patterns see only the start."""
    return " ".join(unicodedata.normalize("NFKC", written[:200]).lower().split())


def _day(written: str) -> tuple[int, int, int]:
    if re.fullmatch(r"[0-9]{8}", written):
        return int(written[:4]), int(written[4:6]), int(written[6:])
    bare = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=[0-9])(st|nd|rd|th)\b", "", written)
    first, second, third = (part for part in re.split(r"[-/., 年月日号]+", bare) if part)
    if len(first) == 4 and first.isdigit():
        return int(first), _month(second), _day_number(third)
    if len(third) != 4:
        raise ValueError(third)
    if second.isalpha() or (first.isdigit() and int(first) > 12):
        return int(third), _month(second), _day_number(first)
    year, month, day = int(third), _month(first), _day_number(second)
    if first.isdigit() and day <= 12 and day != month:
        readings = f"{year}-{month:02}-{day:02} or {year}-{day:02}-{month:02}"
        raise BadInput(f"{quoted(written)} is ambiguous; write {readings}")
    return year, month, day


def _month(written: str) -> int:
    for index, name in enumerate(_MONTHS.split(), 1):
        if len(written) >= 3 and name.startswith(written):
            return index
    return _day_number(written)


def _day_number(written: str) -> int:
    if len(written) > 2 or not written.isdigit():
        raise ValueError(written)
    return int(written)


def _at(midnight: datetime, clock: re.Match[str]) -> datetime:
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    local = midnight.replace(hour=hour, minute=int(clock["minute"]), second=int(clock["second"] or 0))
    offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
    return local + offset if clock["sign"] == "-" else local - offset
