import pytest

from reprofarm.errors import BadInput
from reprofarm.scenario.values import parse_duration, parse_moment, parse_share, parse_size

YEAR_FIRST = ["2024-06-13", "2024/6/13", "2024.6.13", "20240613", "2024年6月13日", "２０２４－０６－１３"]
YEAR_LAST = ["13/06/2024", "6/13/2024", "13-Jun-2024", "June 13th, 2024"]
TIMES = [
    "2024-06-13T08:00:00Z",
    "2024-06-13 08:00",
    "2024-06-13T08:00:00.250+00:00",
    "2024-06-13 16:00:00 +0800",
    "2024-06-13T03:00-05:00",
    "2024年6月13日16:00 UTC+8",
    "6/13/2024 8:00 AM",
    "Thu, 13 Jun 2024 08:00:00 GMT",
]


@pytest.mark.parametrize("written", YEAR_FIRST + YEAR_LAST)
def test_a_day_is_its_last_second(written):
    assert parse_moment(written).isoformat() == "2024-06-13T23:59:59+00:00"


@pytest.mark.parametrize("written", TIMES)
def test_a_time_is_moved_to_utc(written):
    assert parse_moment(written).isoformat() == "2024-06-13T08:00:00+00:00"


@pytest.mark.parametrize(
    ("parse", "values"),
    [
        (parse_size, {"128m": 2**27, "16 GiB": 2**34, "1.5G": 3 * 2**29, "64KB": 2**16, "134217728": 2**27}),
        (parse_duration, {"90": 90, "0.5": 0.5, "500ms": 0.5, "5 Min": 300, "1h30m": 5400, "30分钟": 1800}),
        (parse_share, {"1": 1, ".25": 0.25, "50%": 0.5}),
    ],
)
def test_units(parse, values):
    assert {written: parse(written) for written in values} == values


@pytest.mark.parametrize(
    ("parse", "spellings"),
    [
        (parse_moment, "01/02/2024|24-06-13|2024-06|2024-02-30|2024-06-13 08:00 CST|0001-01-01T00:00+08|45456|now|"),
        (parse_size, "64|0g|-1g|1,5g|g|99999999999t|"),
        (parse_duration, "0|-5|1:30|1h30|5 months|31d|inf|"),
        (parse_share, "0|50|101%|half"),
    ],
)
def test_unclear_spellings_are_refused(parse, spellings):
    for written in spellings.split("|"):
        with pytest.raises(BadInput):
            parse(written)
