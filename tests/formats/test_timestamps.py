import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.errors import UsageError
from harken.formats.timestamps import format_timestamp, parse_timestamp


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (90, 90),
        (1e-7, 1e-7),
        (" 90.5 ", 90.5),
        ("1:30", 90),
        ("95:00", 5700),
        ("1:02:03.5", 3723.5),
        ("00:00:01,250", 1.25),
        ("1H2m3s", 3723),
        ("2 min", 120),
    ],
)
def test_parse_timestamp_accepts_each_notation(value, expected):
    assert parse_timestamp(value) == expected


@pytest.mark.parametrize("value", ["", "soon", "-5", -1.0, "1:75", "1:2:3:4", "nan", float("inf")])
def test_parse_timestamp_rejects_invalid_input(value):
    with pytest.raises(UsageError, match="not a time"):
        parse_timestamp(value)


@given(st.integers(0, 90_000))
def test_formatted_timestamps_round_trip(time):
    assert parse_timestamp(format_timestamp(time)) == time
