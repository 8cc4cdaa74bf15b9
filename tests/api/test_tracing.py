"""A traceparent is kept with its message, and its trace ID reaches logs, webhooks and on-call."""

import pytest

from outboxd.intake.raw_mail import smtp_submission
from outboxd.mail.raw import parse_raw
from outboxd.mail.traces import parse_traceparent
from outboxd_client import Confirmed, Unconfirmed
from outboxd_client.testing import FakeClient, FakeServer
from tests.client.node import Node
from tests.jobs.steps import queued_events, subscribe
from tests.support.site import MESSAGE, new_key

TRACE, OTHER_TRACE = "4bf92f3577b34da6a3ce929d0e0e4736", "0af7651916cd43dd8448eb211c80319c"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"
SIBLING = f"00-{TRACE}-b7ad6b7169203331-01"
OTHER = f"00-{OTHER_TRACE}-b7ad6b7169203331-00"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (PARENT, PARENT),
        (f" {PARENT}\t", PARENT),
        (f"cc{PARENT[2:]}-a-later-field", f"cc{PARENT[2:]}"),
        (f"{PARENT}-a-later-field", None),
        (f"cc{PARENT[2:]}x", None),
        (f"ff{PARENT[2:]}", None),
        (f"{PARENT},{OTHER}", None),
        (PARENT.upper(), None),
        (PARENT.replace(TRACE, "0" * 32), None),
        (PARENT.replace("00f067aa0ba902b7", "0" * 16), None),
        (PARENT[:-1], None),
        (TRACE, None),
        (7, None),
    ],
)
def test_only_what_the_standard_allows_is_kept(given, kept):
    assert parse_traceparent(given) == kept


def test_a_trace_is_followed_from_the_post_to_the_webhook(site, relay):
    subscribe(site)
    first = site.post(key=(key := new_key()), headers={"traceparent": PARENT}).json()
    for retry in (site.post(key=key, headers={"traceparent": OTHER}), site.post(MESSAGE | {"traceparent": OTHER}, key)):
        assert (retry.json(), retry.headers["Idempotency-Replayed"]) == (first, "true")
    untraced = site.post(MESSAGE | {"traceparent": 7}, headers={"traceparent": "00-marker"}).json()
    assert site.cli_json("explain", TRACE)["id"] == first["id"]

    items = [{"idempotency_key": new_key(), "message": MESSAGE | own} for own in ({}, {"traceparent": OTHER})]
    batch = site.request("POST", "/v1/messages/batch", json={"items": items}, headers={"traceparent": SIBLING})
    sibling, other = [result["receipt"] for result in batch.json()["results"]]
    worker = site.start_worker("--no-jobs")
    site.wait_until_drained()

    traces = {first["id"]: TRACE, untraced["id"]: None, sibling["id"]: TRACE, other["id"]: OTHER_TRACE}
    accepts = [line for line in site.api.events() if line.get("replayed") is False]
    for records in (accepts, worker.events("attempt"), [event["data"] for event in queued_events(site)]):
        assert {record["message_id"]: record.get("trace_id") for record in records} == traces
    assert not any(TRACE in copy.message.as_string() for copy in relay.copies)

    assert site.cli_json("explain", f"traceparent: {PARENT}")["id"] == first["id"]
    assert OTHER_TRACE in site.cli("explain", OTHER.replace("b7ad", "1111").upper()).stdout
    assert "fits 2 messages" in site.cli("explain", TRACE, check=False).stderr
    assert site.cli_json("list", TRACE, "--ids") == [sibling["id"], first["id"]]


@pytest.mark.parametrize("header", ["", "Idempotency-Key: order-1042\r\n", "X-Outboxd-Priority: high\r\n"])
def test_a_mail_over_smtp_brings_its_trace_in_a_header_and_a_retry_may_bring_another(header):
    def submit(traceparent):
        head = f"{header}Traceparent: {traceparent}\r\nMessage-ID: <1@example.com>\r\nDate: 1 Jan 2030 09:00 +0000"
        mail = parse_raw(f"{head}\r\n\r\nHello".encode())
        return smtp_submission(None, mail, "desk@example.com", ["ada@example.org"], new_key())

    first, retry = submit(PARENT), submit(OTHER)
    assert (first.request.traceparent, first.key, first.fingerprint) == (PARENT, retry.key, retry.fingerprint)


def test_a_client_repeats_an_unconfirmed_draft_from_another_trace():
    client, key = FakeClient(server := FakeServer()), new_key()
    server.lose_next_reply()
    assert isinstance(client.send(MESSAGE | {"traceparent": PARENT}, key=key), Unconfirmed)
    for retry in (MESSAGE | {"traceparent": OTHER}, MESSAGE):  # The first finds the draft, and the second the receipt.
        assert isinstance(client.send(retry, key=key), Confirmed)
    assert [message["traceparent"] for message in server.messages] == [PARENT]


@pytest.mark.needs("node")
def test_so_does_the_client_for_node(site):
    send_twice = """async ({ url, apiKey, key, first, retry }) => {
        const client = new outboxd.Client({ url, apiKey, drafts: new outboxd.MemoryDrafts() });
        const cancelled = await client.send(first, { key, signal: AbortSignal.abort() });
        return [cancelled.state, (await client.send(retry, { key })).state];
    }"""
    messages = {"first": MESSAGE | {"traceparent": PARENT}, "retry": MESSAGE | {"traceparent": OTHER}}
    with Node() as node:
        states = node.evaluate(send_twice, {"url": site.api.url, "apiKey": site.key, "key": new_key(), **messages})
    assert (states, site.count("messages WHERE traceparent = %s", PARENT)) == (["unconfirmed", "confirmed"], 1)
