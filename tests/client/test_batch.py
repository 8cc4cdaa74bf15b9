"""`send_batch`, against the real server and against replies that it never gives."""

import json
import threading

import pytest

from outboxd_client import AsyncClient, Budget, Client, Draft, MemoryDrafts
from tests.client.callers import NO_AUTHORITIES, QUICK
from tests.client.scripted import ACCEPTED, RECEIPT, UNAUTHORIZED, UNAVAILABLE, reply
from tests.support.quotas import extend_quota_windows

KEYS = [f"order-1042-mail-{n}" for n in range(3)]
TAKEN = {"status": 201, "replayed": False, "receipt": RECEIPT}
BUSY = {"status": 503, "problem": {"code": "UNAVAILABLE", "detail": "Scripted.", "outcome": "outcome_unconfirmed"}}


def numbered(count):
    return [{"text": f"Number {n}"} for n in range(count)]


def client_of(url, key="a-key", drafts=None, kind=Client, **budget):
    return kind(url, key, drafts=drafts or MemoryDrafts(), budget=Budget(**QUICK | budget), ssl_context=NO_AUTHORITIES)


def results(*items):
    return reply(200, {"results": items})


def states(results):
    return [result.state for result in results]


def test_each_message_gets_its_own_result_across_requests_and_a_lost_reply(shop, drafts):
    messages = numbered(503)
    messages[7]["subject"] = "Two\nlines"
    shop.proxy.drop_reply(b"Number 501")
    with client_of(shop.url, shop.key, drafts, attempt_timeout=30) as client:
        sent = client.send_batch(iter(messages))

    assert {result.key: result.receipt.id for result in sent if result} == shop.messages()
    assert [index for index, result in enumerate(sent) if result and result.replayed] == [500, 501, 502]
    assert (len(shop.messages()), drafts.pending()) == (502, [])
    # The lost reply belonged to another request, so it leaves no doubt about this refusal.
    assert (sent[7].state, sent[7].problem.errors[0].field) == ("rejected", "subject")


async def test_an_unconfirmed_batch_is_settled_singly_with_no_second_message(shop, drafts):
    shop.proxy.drop_reply(b"POST")
    async with client_of(shop.url, shop.key, drafts, AsyncClient, attempts=1) as client:
        assert states(await client.send_batch(numbered(3), keys=KEYS)) == ["unconfirmed"] * 3
        assert {result.key: result.receipt.id for result in await client.resume()} == shop.messages()
    assert sorted(shop.messages()) == KEYS


def test_a_repeated_key_is_one_message(shop):
    messages = [{"text": "One"}, {"text": "One"}, {"text": "Other"}]
    with client_of(shop.url, shop.key) as client:
        first, again, other = client.send_batch(messages, keys=[KEYS[0]] * 3)
    assert (again, other.state, other.problem.code) == (first, "rejected", "IDEMPOTENCY_CONFLICT")
    assert shop.messages() == {KEYS[0]: first.receipt.id}


def test_messages_past_a_quota_are_rejected_with_its_wait(shop):
    shop.site.update_account(shop.name, daily_quota=2)
    shop.site.send(bearer=shop.key)
    extend_quota_windows(shop.site)
    with client_of(shop.url, shop.key, attempts=1) as client:
        sent = client.send_batch(numbered(3))
    assert states(sent) == ["confirmed", "rejected", "rejected"]
    assert (sent[2].problem.code, sent[2].problem.retry_after > 0) == ("QUOTA_EXCEEDED", True)


def test_only_the_unsettled_messages_are_posted_again(server):
    server.script = [results(BUSY, TAKEN, BUSY), results(TAKEN, BUSY), ACCEPTED]
    with client_of(server.url) as client:
        assert [result.attempts for result in client.send_batch(numbered(3), keys=KEYS) if result] == [2, 1, 3]
    _, second, third = server.requests
    assert [item["idempotency_key"] for item in json.loads(second.body)["items"]] == [KEYS[0], KEYS[2]]
    assert (third.path, third.headers["Idempotency-Key"]) == ("/v1/messages", KEYS[2])


@pytest.mark.parametrize(
    "odd", [UNAVAILABLE, results(TAKEN), results(TAKEN, None, 7), results({}, {}, {}), reply(200, b"<html>")]
)
def test_a_refusal_is_a_rejection_only_if_no_unclear_reply_came_first(server, odd):
    server.script = [odd, UNAUTHORIZED]
    with client_of(server.url) as client:
        assert states(client.send_batch(numbered(3))) == ["unconfirmed"] * 3
        assert states(client.send_batch(numbered(3))) == ["rejected"] * 3
        assert len(client.drafts.pending()) == 3


def test_large_messages_are_spread_over_requests_that_a_proxy_allows(server):
    server.script = [UNAUTHORIZED]
    with client_of(server.url) as client:
        client.send_batch({"text": "x" * size} for size in (400_000, 400_000, 400_000, 2_000_000, 1, 1))
    assert [len(request.body) // 100_000 for request in server.requests] == [8, 4, 20, 0]


def test_an_outage_is_waited_out_once_and_every_draft_is_kept(server, drafts):
    server.script = [UNAVAILABLE]
    with client_of(server.url, drafts=drafts, attempts=2) as client:
        sent = client.send_batch(numbered(1001))
    assert ({result.reason for result in sent}, len(server.requests)) == ({"budget_spent"}, 2)
    assert drafts.pending() == [result.key for result in sent]


def test_drafts_are_committed_before_the_request_and_kept_after_a_cancel(server, drafts, tmp_path):
    cancel, saved = threading.Event(), []

    def look_then_cancel(handler):
        saved.extend(type(drafts)(tmp_path / "drafts.db").pending())
        cancel.set()
        UNAVAILABLE(handler)

    server.script = [look_then_cancel]
    with client_of(server.url, drafts=drafts) as client:
        assert [result.reason for result in client.send_batch(numbered(3), keys=KEYS, cancel=cancel)] == [
            "cancelled"
        ] * 3
    assert saved == drafts.pending() == KEYS


def test_an_old_draft_in_a_batch_is_not_posted(shop, drafts):
    drafts.add_doubt(Draft(KEYS[0], b'{"text":"Number 0"}', created_at=0))
    with client_of(shop.url, shop.key, drafts) as client:
        assert client.send_batch(numbered(3), keys=KEYS)[0].reason == "window_closed"
    assert sorted(shop.messages()) == KEYS[1:]


@pytest.mark.parametrize(("keys", "cause"), [(KEYS[:2], "one key for each"), ([*KEYS[:2], "order-1"], "key_from_name")])
def test_a_mistake_anywhere_raises_before_anything_is_saved(server, keys, cause):
    with client_of(server.url) as client:
        with pytest.raises(ValueError, match=cause):
            client.send_batch(numbered(3), keys=keys)
        assert (client.send_batch([]), client.drafts.pending(), server.requests) == ([], [], [])
