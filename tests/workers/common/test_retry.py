import pytest

from tocsin.common.retry import RetryPolicy


def test_delays_follow_the_schedule_and_the_last_one_repeats():
    policy = RetryPolicy((1, 5, 15))
    assert [policy.get_delay_s(failure_count) for failure_count in (1, 2, 3, 4, 10**9)] == [1, 5, 15, 15, 15]


def test_a_delay_before_the_first_failure_is_an_error():
    with pytest.raises(ValueError, match="failure_count must be at least 1, not 0"):
        RetryPolicy((1, 5)).get_delay_s(0)


def test_max_attempts_includes_the_first_attempt():
    policy = RetryPolicy((0,), max_attempts=3)
    assert [policy.is_exhausted(failure_count) for failure_count in (1, 2, 3, 4)] == [False, False, True, True]


def test_a_policy_without_max_attempts_is_never_exhausted():
    assert not RetryPolicy((1,)).is_exhausted(10**9)
