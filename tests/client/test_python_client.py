"""What only the Python clients do: cancellation, callers' keys, connections, and checking their arguments."""

import asyncio
import json
import random
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import trustme

from outboxd_cli.local.ports import free_port
from outboxd_client import ApiError, AsyncClient, Budget, Client, MemoryDrafts, attachment
from tests.client.callers import NO_AUTHORITIES, QUICK
from tests.client.scripted import ACCEPTED, UNAUTHORIZED, UNAVAILABLE, reply, silence
from tests.support.waiting import eventually, wait_until

HELLO = {"text": "Hello"}
KEY = "order-1042.receipt"
PATIENT = Budget(deadline=1000, attempt_timeout=1000, **QUICK)


@pytest.fixture
def client(server, drafts):
    with Client(server.url, "a-key", drafts=drafts, budget=PATIENT, ssl_context=NO_AUTHORITIES) as client:
        yield client


def test_the_draft_is_saved_before_the_request_leaves(client, server, drafts):
    saved = []

    def look_then_accept(handler):
        saved.append(drafts.get(handler.headers["Idempotency-Key"]))
        ACCEPTED(handler)

    server.script = [look_then_accept]
    client.send(HELLO)
    assert saved[0].body == server.requests[0].body


def test_nothing_is_sent_if_the_draft_cannot_be_saved(server):
    class FullDisk(MemoryDrafts):
        def add_doubt(self, draft):
            raise OSError("No space left")

    with Client(server.url, "a-key", drafts=FullDisk()) as client, pytest.raises(OSError, match="No space"):
        client.send(HELLO)
    assert server.requests == []


@pytest.mark.parametrize("stall", [silence, reply(503, b"", {"Retry-After": 500})], ids=["request", "pause"])
def test_an_event_cancels_a_call_and_leaves_it_unconfirmed(client, server, drafts, stall):
    server.script = [stall]
    cancel = threading.Event()
    with ThreadPoolExecutor() as threads:
        call = threads.submit(client.send, HELLO, cancel=cancel)
        wait_until(lambda: server.requests)
        cancel.set()
    result = call.result()
    assert (result.state, result.reason, len(server.requests)) == ("unconfirmed", "cancelled", 1)
    assert drafts.pending() == [result.key]


async def test_a_cancelled_task_leaves_its_doubt_and_frees_its_connection(server, drafts):
    server.script = [silence, UNAUTHORIZED, ACCEPTED]
    async with AsyncClient(server.url, "a-key", drafts=drafts, budget=PATIENT, connections=1) as client:
        task = asyncio.create_task(client.send(HELLO, key=KEY))
        await eventually(lambda: server.requests)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await client.retry(KEY)).state == "unconfirmed"
        assert (await client.retry(KEY)).state == "confirmed"


async def test_the_deadline_covers_the_wait_for_a_connection(server):
    server.script = [silence]
    async with AsyncClient(server.url, "a-key", drafts=MemoryDrafts(), budget=PATIENT, connections=1) as client:
        hog = asyncio.create_task(client.send(HELLO))
        await eventually(lambda: server.requests)
        client.budget = Budget(deadline=0.1)
        result = await client.send(HELLO)
        hog.cancel()
    assert (result.state, result.problem.code, len(server.requests)) == ("unconfirmed", "NOT_CONNECTED", 1)


def test_a_refusal_while_another_call_is_in_flight_is_unconfirmed(client, server):
    server.script = [silence, UNAUTHORIZED]
    cancel = threading.Event()
    with ThreadPoolExecutor() as threads:
        threads.submit(client.send, HELLO, key=KEY, cancel=cancel)
        wait_until(lambda: server.requests)
        result = client.retry(KEY)
        cancel.set()
    assert result.state == "unconfirmed"


def test_attempts_that_never_connected_keep_the_draft_but_raise_no_doubt(client, server, drafts):
    with Client(f"http://127.0.0.1:{free_port()}", "a-key", drafts=drafts, budget=PATIENT) as offline:
        result = offline.send(HELLO)
    assert (result.state, result.problem.code) == ("unconfirmed", "NOT_CONNECTED")

    server.script = [UNAUTHORIZED]
    assert [result.state for result in client.resume()] == ["rejected"]
    assert drafts.pending() == []


def test_a_pending_key_takes_the_same_message_again_and_no_other(client, server):
    server.script = [UNAVAILABLE, UNAUTHORIZED, ACCEPTED]
    assert not client.send({"text": "One", "subject": "Hi"}, key=KEY)

    other = client.send({"text": "Two"}, key=KEY)
    assert (other.state, other.problem.code, other.attempts) == ("rejected", "IDEMPOTENCY_CONFLICT", 0)
    assert client.send({"subject": "Hi", "text": "One"}, key=KEY)
    assert len({request.body for request in server.requests}) == 1


def test_times_and_files_are_encoded(client, server):
    logo = attachment("logo.png", b"\x89PNG", content_type="image/png", content_id="logo")
    client.send({"text": "x", "send_at": datetime(2030, 1, 1, tzinfo=UTC), "attachments": [logo]})
    assert json.loads(server.requests[0].body) == {
        "text": "x",
        "send_at": "2030-01-01T00:00:00+00:00",
        "attachments": [
            {"filename": "logo.png", "content": "iVBORw==", "content_type": "image/png", "content_id": "logo"}
        ],
    }


@pytest.mark.parametrize(
    ("message", "key", "cause"),
    [
        (HELLO, "short", "16 to 128"),
        (HELLO, "", "16 to 128"),
        (HELLO, KEY + "\n", "16 to 128"),
        ({"text": b"bytes"}, None, "attachment"),
        ({"text": "\ud800"}, None, "surrogates"),
        ({"text": "x", "send_at": datetime.fromisoformat("2030-01-01")}, None, "time zone"),
    ],
)
def test_a_callers_mistake_raises_before_anything_is_saved(client, drafts, message, key, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        client.send(message, key=key)
    assert drafts.pending() == []


def test_pasted_settings_work(server):
    with Client(f" {server.url}/mail/\n", "a-key\n", drafts=MemoryDrafts()) as client:
        assert client.send(HELLO)
    assert (server.requests[0].path, server.requests[0].headers["Authorization"]) == (
        "/mail/v1/messages",
        "Bearer a-key",
    )


@pytest.mark.parametrize(
    ("url", "key"), [("localhost:8080", "k"), ("http://a:secret@h", "k"), ("http://h", "secret é")]
)
def test_bad_settings_are_refused_without_repeating_them(url, key):
    with pytest.raises(ValueError, match=r"URL|API key") as refusal:
        Client(url, key, drafts=MemoryDrafts())
    assert "secret" not in str(refusal.value)


def test_an_id_stays_one_path_segment_and_an_odd_reply_raises(client, server):
    server.script = [reply(200, b"<html>")]
    for message_id in ("..", "a/b?c"):
        with pytest.raises(ApiError, match="UNEXPECTED_REPLY"):
            client.get_message(message_id)
    assert [request.path for request in server.requests] == ["/v1/messages/%2E%2E", "/v1/messages/a%2Fb%3Fc"]


def test_tls_is_verified(server):
    authority, server_side = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server_side)
    accept = server.get_request
    server.get_request = lambda: (server_side.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trusting)
    url = server.url.replace("http", "https")

    with Client(url, "a-key", drafts=MemoryDrafts(), budget=Budget(attempts=1)) as client:
        assert "CERTIFICATE_VERIFY_FAILED" in client.send(HELLO).problem.detail
    with Client(url, "a-key", drafts=MemoryDrafts(), ssl_context=trusting) as client:
        assert client.send(HELLO)


@pytest.mark.parametrize(("attempts_made", "ceiling"), [(1, 0.25), (2, 0.5), (4, 2), (6, 4), (5000, 4)])
def test_backoff_covers_everything_from_zero_to_a_doubling_ceiling(attempts_made, ceiling):
    random.seed(1)
    pauses = [Budget().backoff(attempts_made) / ceiling for _ in range(500)]
    assert 0 <= min(pauses) < 0.05
    assert 0.95 < max(pauses) <= 1


@pytest.mark.parametrize("value", [0, -1, float("inf"), float("nan")])
def test_a_budget_must_be_bounded(value):
    with pytest.raises(ValueError, match="deadline"):
        Budget(deadline=value)
