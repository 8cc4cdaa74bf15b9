"""Signatures here are made by the Standard Webhooks reference library."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from outboxd_client.webhooks import InvalidWebhook, verify

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"x" * 24).decode()
BODY = '{"type": "message.sent", "note": "Grüße"}'
EVENT = {"type": "message.sent", "note": "Grüße"}


def signed(secret=SECRET, age=0):
    moment = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "Webhook-Id": "event-1",
        "Webhook-Timestamp": str(int(moment.timestamp())),
        "Webhook-Signature": Webhook(secret).sign("event-1", moment, BODY),
    }


@pytest.mark.parametrize("body", [BODY, BODY.encode()])
@pytest.mark.parametrize("secret", [SECRET, f" {SECRET}\n", SECRET.removeprefix("whsec_").rstrip("=")])
def test_a_signed_body_gives_its_event(secret, body):
    assert verify(secret, signed(), body) == EVENT


def test_one_good_signature_among_several_is_enough():
    headers = signed()
    old = signed(OTHER_SECRET)["Webhook-Signature"]
    headers["Webhook-Signature"] = f"v1a,AAAA junk {old} {headers['Webhook-Signature']}"
    assert verify(SECRET, headers, BODY) == EVENT


def test_another_secret_or_body_is_refused():
    for headers, body in [(signed(OTHER_SECRET), BODY), (signed(), BODY + " ")]:
        with pytest.raises(InvalidWebhook, match="No signature matches"):
            verify(SECRET, headers, body)


@pytest.mark.parametrize("name", ["Webhook-Id", "Webhook-Timestamp", "Webhook-Signature"])
def test_a_missing_or_altered_header_is_refused(name):
    headers = signed()
    for value in ["", "é", "nan", "9" * 5000, str(int(headers["Webhook-Timestamp"]) - 1)]:
        with pytest.raises(InvalidWebhook):
            verify(SECRET, headers | {name: value}, BODY)
    del headers[name]
    with pytest.raises(InvalidWebhook, match=name.lower()):
        verify(SECRET, headers, BODY)


@pytest.mark.parametrize("age", [400, -400])
def test_a_timestamp_must_be_within_the_tolerance(age):
    with pytest.raises(InvalidWebhook, match="300 seconds"):
        verify(SECRET, signed(age=age), BODY)
    assert verify(SECRET, signed(age=age), BODY, tolerance=600) == EVENT


@pytest.mark.parametrize("secret", ["", "whsec_", "not base64!"])
def test_an_unusable_secret_is_the_callers_error(secret):
    with pytest.raises(ValueError, match="whsec_"):
        verify(secret, signed(), BODY)
