from datetime import datetime

import pytest

from tocsin_models.common.spreadsheet_times import AmbiguousDateError, DateOrder, parse_spreadsheet_time


@pytest.mark.parametrize(
    ("text", "order"),
    [
        *(
            (text, None)
            for text in (
                *("2026-05-04 9:30", "2026/5/4 09:30:00", "2026.05.04T09:30:00.000", "4 May 2026 09:30"),
                *("04-MAY-26 9:30 am", "May 4, 2026 at 9:30\u202fAM", "Monday, May 4, 2026, 9:30 a.m."),
            )
        ),
        ("2026-05-04 9:30", DateOrder.DAY_FIRST),
        ("5/4/26 9:30", DateOrder.MONTH_FIRST),
        ("04.05.2026 09:30", DateOrder.DAY_FIRST),
    ],
)
def test_spreadsheet_formats_give_the_same_time(text, order):
    assert parse_spreadsheet_time(text, order).isoformat() == "2026-05-04T09:30:00"


@pytest.mark.parametrize(
    ("clock", "expected"),
    [("12:05 AM", "00:05"), ("12:05 PM", "12:05"), ("1:05 pm UTC", "13:05Z"), ("9:05 -0400", "09:05-04:00")],
)
def test_meridiem_and_offset_are_read(clock, expected):
    assert parse_spreadsheet_time(f"4 May 2026 {clock}") == datetime.fromisoformat(f"2026-05-04T{expected}")


@pytest.mark.parametrize("text", ["5/4/2026 13:30", "5/14/2026 13:30", "04.05.26 13:30"])
def test_date_order_is_never_guessed(text):
    with pytest.raises(AmbiguousDateError):
        parse_spreadsheet_time(text)


@pytest.mark.parametrize(
    "text", ["14/5/2026 13:30", "2026-02-30 13:30", "2026-05-04", "46146.5625", "4 May 13:30", "2026-05-04 13:30 PM"]
)
def test_invalid_or_incomplete_time_is_rejected(text):
    with pytest.raises(ValueError):
        parse_spreadsheet_time(text, DateOrder.MONTH_FIRST)
