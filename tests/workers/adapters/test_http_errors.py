import httpx
import pytest

from tocsin.adapters.http_errors import parse_retry_after_s


@pytest.mark.parametrize(
    ("value", "expected_s"),
    [
        ("120", 120),
        (" 1.5 ", 1.5),
        ("9" * 400, 600),
        ("Mon, 04 May 2026 08:01:30 GMT", 90),
        ("Monday, 04-May-26 08:01:30 GMT", 90),
        ("Mon May  4 08:01:30 2026", 90),
        ("Mon, 04 May 2026 07:00:00 GMT", 0),
        ("Mon, 44 May 2026 08:01:30 GMT", 0),
        *((value, 0) for value in ("", "-5", "nan", "soon")),
    ],
)
def test_retry_after_is_seconds_or_a_date_on_the_servers_clock(value, expected_s):
    headers = httpx.Headers({"Retry-After": value, "Date": "Mon, 04 May 2026 08:00:00 GMT"})
    assert parse_retry_after_s(headers) == expected_s
