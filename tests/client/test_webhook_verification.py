"""Both languages' verifiers and signers. Signatures here are made by the Standard Webhooks reference library."""

import base64
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from outboxd_client import webhooks
from outboxd_client.testing import sign_webhook
from outboxd_client.webhooks import InvalidWebhook
from tests.client.node import NodeError

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"x" * 24).decode()
BODY = '{"type": "message.sent", "note": "Grüße"}'
EVENT = {"type": "message.sent", "note": "Grüße"}


@pytest.fixture(params=["python", pytest.param("node", marks=pytest.mark.needs("node"))])
def verify(request):
    def in_node(secret, headers, body, tolerance=300):
        script = """([secret, headers, body, toleranceSeconds]) => {
            const textOrBytes = Array.isArray(body) ? Buffer.from(body) : body;
            return outboxd.verifyWebhook(secret, headers, textOrBytes, { toleranceSeconds });
        }"""
        try:
            arguments = [secret, headers, body if isinstance(body, str) else list(body), tolerance]
            return request.getfixturevalue("node").evaluate(script, arguments)
        except NodeError as error:
            raise (InvalidWebhook if str(error).startswith("InvalidWebhook") else ValueError)(error) from None

    return in_node if request.param == "node" else webhooks.verify


def signed(secret=SECRET, age=0):
    moment = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "Webhook-Id": "event-1",
        "Webhook-Timestamp": str(int(moment.timestamp())),
        "Webhook-Signature": Webhook(secret).sign("event-1", moment, BODY),
    }


@pytest.mark.parametrize("body", [BODY, BODY.encode()])
@pytest.mark.parametrize("secret", [SECRET, f" {SECRET}\n", SECRET.removeprefix("whsec_").rstrip("=")])
def test_a_signed_body_gives_its_event(verify, secret, body):
    assert verify(secret, signed(), body) == EVENT


def test_one_good_signature_among_several_is_enough(verify):
    headers = signed()
    old = signed(OTHER_SECRET)["Webhook-Signature"]
    headers["Webhook-Signature"] = f"v1a,AAAA junk {old} {headers['Webhook-Signature']}"
    assert verify(SECRET, headers, BODY) == EVENT


def test_another_secret_or_body_is_refused(verify):
    for headers, body in [(signed(OTHER_SECRET), BODY), (signed(), BODY + " ")]:
        with pytest.raises(InvalidWebhook, match="No signature matches"):
            verify(SECRET, headers, body)


@pytest.mark.parametrize("name", ["Webhook-Id", "Webhook-Timestamp", "Webhook-Signature"])
def test_a_missing_or_altered_header_is_refused(verify, name):
    headers = signed()
    for value in ["", "é", "nan", "9" * 5000, str(int(headers["Webhook-Timestamp"]) - 1)]:
        with pytest.raises(InvalidWebhook):
            verify(SECRET, headers | {name: value}, BODY)
    del headers[name]
    with pytest.raises(InvalidWebhook, match=name.lower()):
        verify(SECRET, headers, BODY)


@pytest.mark.parametrize("age", [400, -400])
def test_a_timestamp_must_be_within_the_tolerance(verify, age):
    with pytest.raises(InvalidWebhook, match="300 seconds"):
        verify(SECRET, signed(age=age), BODY)
    assert verify(SECRET, signed(age=age), BODY, tolerance=600) == EVENT


@pytest.mark.parametrize("secret", ["", "whsec_", "not base64!"])
def test_an_unusable_secret_is_the_callers_error(verify, secret):
    with pytest.raises(ValueError, match="whsec_"):
        verify(secret, signed(), BODY)


def test_the_signer_agrees_with_the_reference_library():
    assert Webhook(SECRET).verify(BODY, sign_webhook(SECRET, BODY)) == EVENT
    old = signed(age=400)
    made = sign_webhook(SECRET, BODY.encode(), event_id="event-1", timestamp=int(old["Webhook-Timestamp"]))
    assert made == {name.lower(): value for name, value in old.items()}


@pytest.mark.needs("node")
def test_node_signs_reads_a_fetch_request_and_explains_a_parsed_body(node):
    headers = node.evaluate("([secret, body]) => outboxd.signWebhook(secret, body)", [SECRET, BODY])
    assert Webhook(SECRET).verify(BODY, headers) == EVENT
    script = """async ([secret, headers, body]) => {
        const request = new Request("http://127.0.0.1", { method: "POST", headers, body });
        return outboxd.verifyWebhook(secret, request.headers, await request.arrayBuffer());
    }"""
    assert node.evaluate(script, [SECRET, headers, BODY]) == EVENT
    with pytest.raises(NodeError, match=r"TypeError.*not parsed JSON"):
        node.evaluate("(given) => outboxd.verifyWebhook(...given)", [SECRET, headers, EVENT])
