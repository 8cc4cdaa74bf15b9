"""The circuit breaker, on a clock that the test gives it."""

import pytest

from outboxd.delivery.breaker import CircuitBreaker, Failure, Trouble

NOW, FAILOVER = 1_000_000, 10


def fail(breaker, mail, at=0, source=None, trouble=Trouble.REJECTING, **fields):
    breaker.record_failure(Failure(trouble, "no", str(mail), NOW + at, NOW + at, **fields), FAILOVER, source)


def opened(**fields):
    breaker = CircuitBreaker()
    for mail in range(5):
        fail(breaker, mail, **fields)
    assert breaker.is_open
    return breaker


def is_open_at(breaker, at):
    breaker.tick(NOW + at, FAILOVER)
    return breaker.is_open


def test_failures_with_successes_between_them_open_it_only_when_they_are_most():
    half, most = CircuitBreaker(), CircuitBreaker()
    for mail in range(40):
        for breaker, every in ((half, 2), (most, 3)):
            if mail % every == 0:
                breaker.record_success(NOW - 1, NOW)
            else:
                fail(breaker, mail)
    assert (half.is_open, most.is_open) == (False, True)


def test_one_failure_opens_it_on_the_timer_unless_it_is_one_recipients():
    fail(refused := CircuitBreaker(), 1)
    fail(greylisted := CircuitBreaker(), 1, about_recipient=True)
    assert [is_open_at(refused, 9.9), is_open_at(refused, 10), is_open_at(greylisted, 100)] == [False, True, False]


def test_a_breaker_above_others_needs_two_of_them_to_fail():
    provider = CircuitBreaker()
    for mail in range(100):
        fail(provider, mail, source="one account")
    assert not is_open_at(provider, 60)
    fail(provider, 100, at=60, source="another")
    assert provider.is_open


@pytest.mark.parametrize(
    ("in_doubt", "has_backup", "longest"), [(False, True, 30), (True, False, 30), (True, True, 900)]
)
def test_the_gap_between_probes_grows_to_a_limit(in_doubt, has_backup, longest):
    breaker, at, gaps = opened(in_doubt=in_doubt), 0, []
    for _ in range(10):
        gaps.append(breaker.probe_at(FAILOVER, has_backup) - NOW - at)
        at += gaps[-1]
        fail(breaker, "probe", at, in_doubt=in_doubt)
    assert (sorted(gaps), gaps[0] < longest, gaps[-1]) == (gaps, True, longest)


def test_only_mail_that_began_after_it_opened_and_after_any_retry_after_closes_it():
    plain, throttled = opened(), opened(trouble=Trouble.THROTTLING, retry_after=60)
    plain.record_success(NOW - 1, NOW + 1)
    throttled.record_success(NOW + 59, NOW + 61)
    assert (plain.is_open, throttled.is_open) == (True, True)
    for breaker in (plain, throttled):
        breaker.record_success(NOW + 60, NOW + 61)
    assert (plain.is_open, plain.allowance, throttled.is_open, throttled.allowance) == (False, None, False, 1)


def test_it_closes_after_five_minutes_with_nothing_to_probe_with():
    breaker = opened()
    assert [is_open_at(breaker, 300), is_open_at(breaker, 302)] == [True, False]
