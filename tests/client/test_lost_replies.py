"""Every client, against the real server and its rows."""

import pytest

from tests.client.callers import BrowserCaller
from tests.support.quotas import extend_quota_windows
from tests.support.waiting import wait_until

LONG_AGO = {"retry_window": 1e-9}


@pytest.fixture
def url(shop):
    return shop.url


@pytest.fixture
def renew(caller, shop):
    """Gives the caller a new credential of the same scope, which no earlier fault applies to. It may only send."""

    def renew():
        shop.key_id, shop.key = shop.site.add_key(shop.name, send_only=True)
        caller.credential = shop.token() if type(caller) is BrowserCaller else shop.key

    renew()
    return renew


@pytest.fixture
def committed(caller, shop, renew):
    """The key of a message that the server has, though the caller never heard so."""
    shop.lose_replies(caller.credential)
    result = caller.send(attempts=2)
    assert (result.state, result.reason) == ("unconfirmed", "budget_spent")
    assert list(shop.messages()) == caller.pending() == [result.key]
    renew()
    return result.key


def test_the_same_text_sent_twice_on_purpose_is_two_messages(caller, shop, renew):
    results = [caller.send(), caller.send()]
    assert [(result.state, result.replayed) for result in results] == [("confirmed", False)] * 2
    assert shop.messages() == {result.key: result.message_id for result in results}
    assert len(shop.messages()) == 2


@pytest.mark.parametrize(("fault", "replayed"), [("drop_request", False), ("drop_reply", True)])
def test_one_call_rides_out_a_lost_request_or_reply(caller, shop, renew, fault, replayed):
    rule = getattr(shop.proxy, fault)(b"POST /v1/messages")
    result = caller.send()
    assert (rule.fired, result.state, result.replayed) == (True, "confirmed", replayed)
    assert shop.messages() == {result.key: result.message_id}


@pytest.mark.parametrize("age", [{}, LONG_AGO], ids=["fresh", "past the retry window"])
def test_a_later_retry_with_a_new_credential_finds_the_same_message(caller, shop, committed, age):
    result = caller.retry(committed, **age)
    assert (result.state, result.replayed, caller.pending()) == ("confirmed", True, [])
    assert shop.messages() == {committed: result.message_id}


def test_revoked_access_does_not_make_a_committed_message_look_rejected(caller, shop, committed):
    shop.revoke_key()
    result = caller.retry(committed)
    assert (result.state, result.reason, result.code) == ("unconfirmed", "refused", "UNAUTHORIZED")
    assert caller.pending() == [committed]


@pytest.mark.parametrize("age", [{}, LONG_AGO], ids=["fresh", "past the retry window"])
def test_an_expired_key_names_its_message_and_makes_no_other(caller, shop, committed, age):
    shop.expire_receipt(committed)
    result = caller.retry(committed, **age)
    assert (result.state, result.reason, result.attempts) == ("unconfirmed", "key_expired", 1)
    assert shop.messages() == {committed: result.message_id}
    assert caller.pending() == [committed]


def test_an_old_draft_with_no_receipt_is_neither_posted_nor_called_unsent(caller, shop, renew):
    shop.lose_requests(caller.credential)
    key = caller.send(attempts=1).key
    renew()
    result = caller.retry(key, **LONG_AGO)
    assert (result.state, result.reason, result.code) == ("unconfirmed", "window_closed", "RECEIPT_NOT_FOUND")
    assert (shop.messages(), caller.pending()) == ({}, [key])


def test_a_request_that_arrives_after_its_timeout_is_confirmed_by_the_retry(caller, shop, renew):
    held = shop.proxy.hold(b"Hello")
    key = caller.send(attempts=1, attempt_timeout=2).key
    wait_until(lambda: held.fired)
    assert shop.messages() == {}
    held.release()

    result = caller.retry(key)
    assert (result.state, shop.messages()) == ("confirmed", {key: result.message_id})


def test_a_bad_field_is_rejected_at_once_and_leaves_nothing(caller, shop, renew):
    result = caller.send({"text": "Hello", "subject": "Two\nlines"})
    assert (result.state, result.attempts, result.fields) == ("rejected", 1, ["subject"])
    assert (shop.messages(), caller.pending()) == ({}, [])


def test_a_spent_quota_is_rejected_with_its_wait(caller, shop, renew):
    shop.site.update_account(shop.name, daily_quota=1)
    first = caller.send()
    extend_quota_windows(shop.site)
    second = caller.send(attempts=1)
    assert (second.state, second.code, second.retry_after > 0) == ("rejected", "QUOTA_EXCEEDED", True)
    assert list(shop.messages()) == [first.key]
