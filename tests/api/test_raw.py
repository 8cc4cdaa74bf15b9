"""The `raw` field, from a post to a relay, with real processes. The rules themselves are tested in tests/mail."""

from base64 import b64encode

import pytest

from outboxd.intake.idempotency import key_from_name
from outboxd.oncall.search import one_message
from tests.support.dump import dump
from tests.support.raw_mail import BODY, HEAD, raw
from tests.support.relay import Relay
from tests.support.site import SENDER


@pytest.fixture(scope="module")
def relay():
    with Relay() as server:
        yield server


@pytest.fixture(scope="module")
def site(open_site, relay):
    site = open_site(providers={"main": relay.settings()})
    site.start_worker("--no-jobs", wait=False)
    return site


def test_raw_mail_keeps_its_headers_and_body_whatever_its_envelope(site, relay):
    site.update_account(allowed_senders=["example.com"])
    own = HEAD + b"Message-ID: <own@shop.test>\r\nDate: Mon, 4 Jan 2027 09:00:00 +0100\r\n"
    document = raw(own, to=["bob@example.org"], return_path="bounces@example.com", priority="high", metadata={"a": "b"})
    explicit = site.post(document, key_from_name("order:1042")).json()
    message = site.wait_for_state(explicit, "sent")
    site.wait_for_state(site.post(raw(HEAD + b"Bcc: eve@example.org\r\n")).json(), "sent")

    first, second = relay.copies[-2:]
    assert (first.sender, first.recipients) == ("bounces@example.com", ["bob@example.org"])
    assert first.raw == own + f"X-Notification-Id: {explicit['notification_id']}\r\n\r\n".encode() + BODY
    assert (message["priority"], message["metadata"]) == ("high", {"a": "b"})
    assert (second.sender, second.recipients) == (SENDER, ["ada@example.org", "eve@example.org"])
    assert b"eve@" not in second.raw
    for reference in ("order:1042", "<own@shop.test>"):
        assert site.database.run(one_message, reference) == explicit["id"]


def test_nothing_of_sensitive_raw_mail_is_left_once_it_is_sent(site, relay):
    link = "https://shop.example.net/reset/tulip?t=s3cr3t"
    relay.answer("dot", f'451 4.7.1 Still scanning "Biopsy results" with {link}', times=1)
    head = (
        f"From: {SENDER}\r\nTo: ada@example.org\r\nSubject: =?utf-8?b?{b64encode(b'Biopsy results').decode()}?=\r\n"
        "Content-Transfer-Encoding: base64\r\nX-Outboxd-Sensitive: yes\r\n"
    )
    receipt = site.post(raw(head.encode(), b64encode(f"Open {link}".encode()))).json()

    assert "[content]" in site.wait_for_state(receipt, "sent")["attempts"][0]["reply"]
    assert site.count("contents WHERE message_id = %s", receipt["id"]) == 0
    left = dump(site.database_url) + "".join(process.output for process in site.processes)
    assert [word for word in ("s3cr3t", "tulip", "Biopsy") if word in left] == []
