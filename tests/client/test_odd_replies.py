"""Every client, against replies that proxies and broken links produce."""

import json

import pytest

from tests.client.scripted import (
    ACCEPTED,
    RECEIPT,
    UNAUTHORIZED,
    UNAVAILABLE,
    problem,
    reply,
    silence,
    trickle,
)

UNCLEAR = [
    reply(502, b"<html>Bad gateway</html>"),
    reply(429, b"Slow down"),
    reply(201, b'{"id": "mess'),
    reply(201, b"\xff\xfe\xfd"),
    reply(201, []),
    reply(201, RECEIPT | {"id": None}),
    reply(201, b"{}", {"Content-Length": 500}),
    reply(201, b"not gzip", {"Content-Encoding": "gzip"}),
    reply(200, b"<html>Sign in to this network</html>"),
    problem(500, "INTERNAL", "outcome_unconfirmed"),
    problem(409, "IDEMPOTENCY_IN_PROGRESS", "outcome_unconfirmed"),
]


@pytest.fixture
def url(server):
    return server.url


def over_quota(retry_after):
    return problem(429, "QUOTA_EXCEEDED", "rejected", {"Retry-After": retry_after})


def test_unclear_replies_are_retried_with_the_same_key_and_bytes(caller, server):
    server.script = [*UNCLEAR, ACCEPTED]
    result = caller.send({"text": "Grüße 👋"}, attempts=20)

    assert (result.state, result.message_id, result.attempts) == ("confirmed", "message-1", len(UNCLEAR) + 1)
    ((key, body),) = {(request.headers["Idempotency-Key"], request.body) for request in server.requests}
    assert (key, json.loads(body)) == (result.key, {"text": "Grüße 👋"})
    assert caller.pending() == []


def test_a_refusal_after_any_unclear_reply_is_still_unconfirmed(caller, server):
    for unclear in UNCLEAR:
        server.script = [unclear, UNAUTHORIZED]
        result = caller.send()
        assert (result.state, result.reason, result.code) == ("unconfirmed", "refused", "UNAUTHORIZED")
    assert len(caller.pending()) == len(UNCLEAR)


def test_doubt_outlives_the_client_and_any_number_of_refusals(caller, server):
    server.script = [UNAVAILABLE, UNAUTHORIZED]
    key = caller.send(attempts=1).key
    assert [caller.retry(key).state for _ in range(3)] == ["unconfirmed"] * 3


def test_a_spent_attempt_limit_keeps_the_draft(caller, server):
    server.script = [UNAVAILABLE]
    result = caller.send(attempts=3)
    assert (result.state, result.reason, len(server.requests)) == ("unconfirmed", "budget_spent", 3)
    assert caller.pending() == [result.key]


@pytest.mark.parametrize("odd", [reply(404, b"<h1>nginx</h1>"), reply(307, b"", {"Location": "/v1/elsewhere"})])
def test_another_servers_refusal_or_redirect_proves_nothing_and_is_not_repeated(caller, server, odd):
    server.script = [odd]
    result = caller.send()
    assert (result.state, result.reason, len(server.requests)) == ("unconfirmed", "unexpected_reply", 1)


STALLS = {
    "silence": silence,
    "trickling headers": trickle(b"HTTP/1.1 201 Created\r\nX-Slow: "),
    "trickling body": trickle(b"HTTP/1.1 201 Created\r\nContent-Length: 1000000\r\n\r\n"),
}


@pytest.mark.parametrize("stall", STALLS.values(), ids=STALLS)
def test_the_attempt_timeout_and_the_deadline_each_end_a_reply_that_never_does(caller, server, stall):
    server.script = [stall]
    by_timeout = caller.send(attempt_timeout=0.1, deadline=1000, attempts=2)
    by_deadline = caller.send(attempt_timeout=1000, deadline=0.5, backoff_base=1000, backoff_cap=1000)

    assert (by_timeout.reason, by_timeout.code, by_timeout.attempts) == ("budget_spent", "NO_REPLY", 2)
    assert (by_deadline.reason, by_deadline.code, by_deadline.attempts) == ("budget_spent", "NO_REPLY", 1)


def test_no_retry_comes_before_retry_after(caller, server):
    server.script = [over_quota("0.2"), ACCEPTED]
    assert caller.send().state == "confirmed"
    first, second = server.requests
    assert second.at - first.at >= 0.2


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "3600"},
        {"Retry-After": "Sun, 06 Nov 1994 09:00:00 GMT", "Date": "Sun, 06 Nov 1994 08:00:00 GMT"},
        {"Retry-After": "Sunday, 06-Nov-94 09:00:00 GMT", "Date": "Sun, 06 Nov 1994 08:00:00 GMT"},
    ],
)
def test_a_retry_after_beyond_the_deadline_ends_the_call_at_once(caller, server, headers):
    server.script = [reply(503, b"Maintenance", headers)]
    result = caller.send()
    assert (result.reason, result.retry_after, len(server.requests)) == ("budget_spent", 3600, 1)


def test_a_past_or_senseless_retry_after_falls_back_to_backoff(caller, server):
    values = ["Sun, 06 Nov 1994 08:49:37 GMT", "soon", "-5", "nan", "inf", "", "²"]
    server.script = [*map(over_quota, values), ACCEPTED]
    assert caller.send().state == "confirmed"


def test_a_quota_that_refuses_every_attempt_is_a_rejection(caller, server):
    server.script = [over_quota("0"), over_quota("3600")]
    result = caller.send()
    assert (result.state, result.code, result.attempts, result.retry_after) == ("rejected", "QUOTA_EXCEEDED", 2, 3600)
    assert caller.pending() == []


def test_an_old_draft_is_not_confirmed_by_the_receipt_of_another_body(caller, server):
    server.script = [UNAVAILABLE, reply(200, RECEIPT), problem(409, "IDEMPOTENCY_CONFLICT", "payload_mismatch")]
    key = caller.send(attempts=1).key
    result = caller.retry(key, retry_window=1e-9)
    assert (result.state, result.code) == ("unconfirmed", "IDEMPOTENCY_CONFLICT")
    assert (result.attempts, [request.method for request in server.requests]) == (1, ["POST", "GET", "POST"])
