"""What each provider's events are taken to say."""

import json

import pytest

from outboxd.config.settings import load_settings
from outboxd.delivery.event_formats import read_resend, read_sns
from outboxd.errors import BadSettings, InvalidJson
from tests.jobs.samples import DEAD, RESEND_SECRET, resend_event, ses_bounce, ses_complaint, ses_event, through_sns

ID = "9b1de5a2-40c7-8f3e-a6d1-73c0e8b2f495"


def said(event):
    return [(update.state, update.cause) for update in event.updates]


@pytest.mark.parametrize(
    ("kind", "sub_kind", "diagnostic", "cause"),
    [
        ("Permanent", "General", DEAD, "no such mailbox: Permanent General 5.1.1"),
        ("Permanent", "General", "smtp;550-5.1.1 <spam@a.io> unknown", "no such mailbox: Permanent General 5.1.1"),
        ("Permanent", "General", "smtp; 550 No such user here", "no such mailbox: Permanent General"),
        ("Permanent", "NoEmail", None, "no such mailbox: Permanent NoEmail"),
        ("Permanent", "General", "smtp; 550 5.7.1 Refused by policy", "bounced: Permanent General 5.7.1"),
        ("Permanent", "General", "smtp; 550 5.1.1 Blocked as spam", "bounced: Permanent General 5.1.1"),
        ("Permanent", "General", "smtp; 550 5.1.1 Sender address: user unknown", "bounced: Permanent General 5.1.1"),
        ("Permanent", "General", "smtp; 550 5.1.1.x@a.io refused", "bounced: Permanent General"),
        ("Permanent", "General", None, "bounced: Permanent General"),
        ("Permanent", "Suppressed", None, "bounced: Permanent Suppressed"),
        ("Transient", "MailboxFull", "smtp; 552 5.2.2 Full", "bounced: Transient MailboxFull 5.2.2"),
        ("Transient", "General", DEAD, "bounced: Transient General 5.1.1"),
    ],
)
def test_only_a_permanent_bounce_with_proof_says_that_there_is_no_mailbox(kind, sub_kind, diagnostic, cause):
    from_ses = read_sns(through_sns(ses_bounce(ID, kind, sub_kind, diagnostic)).encode())
    bounce = {"type": kind, "subType": sub_kind, "diagnosticCode": [diagnostic], "message": "marker"}
    from_resend = read_resend(resend_event("bounced", ID, bounce=bounce).encode())
    assert said(from_ses) == said(from_resend) == [("bounced", cause)]
    assert from_ses.updates[0].cause_code == cause.partition(":")[0].replace(" ", "_")
    assert from_ses.notification_id == from_resend.notification_id == ID


def test_an_out_of_office_reply_is_no_bounce_and_not_spam_is_no_complaint():
    assert said(read_sns(ses_bounce(ID, "Transient", "General", None).encode())) == [("sent", None)]
    assert read_sns(ses_complaint(ID, "not-spam").encode()) is None


def test_a_complaint_that_names_several_is_pinned_on_none_of_them():
    event = read_resend(resend_event("complained", ID, to=["a@example.org", "b@example.org"]).encode())
    assert said(event) == [("sent", None)] * 2


def test_names_and_either_shape_of_tags_are_read():
    tags = [{"name": "notification_id", "value": ID}]
    event = read_resend(resend_event("delivered", None, to=['"L, Ada" <ada@example.org>'], tags=tags).encode())
    assert (event.notification_id, event.updates[0].address) == (ID, "ada@example.org")


def test_events_that_we_have_no_use_for_are_passed_over():
    assert read_resend(b'{"type": "domain.updated", "data": {"id": 1}}') is None
    assert read_resend(resend_event("delivered", "another-application").encode()).notification_id is None
    assert read_sns(through_sns(ses_event("Open", ID)).encode()) is None
    assert read_sns(through_sns("Successfully validated SNS topic for Amazon SES event publishing.").encode()) is None


@pytest.mark.parametrize("read", [read_resend, read_sns])
@pytest.mark.parametrize("body", [b"", b"[]", b'{"type": "\xff", "Type": "\xff"}', b'{"a":' + b"[" * 100_000])
def test_a_body_that_is_no_event_is_refused(read, body):
    with pytest.raises(InvalidJson):
        read(body)


def test_text_that_postgres_cannot_store_is_refused():
    with pytest.raises(InvalidJson, match="email_id"):
        read_resend(resend_event("sent", None, email_id="a\0").encode())
    with pytest.raises(InvalidJson, match="bounceType"):
        read_sns(ses_bounce(ID, "a\0").encode())


def test_a_confirmation_link_must_lead_to_amazon():
    with pytest.raises(InvalidJson):
        read_sns(json.dumps({"Type": "SubscriptionConfirmation", "SubscribeURL": "https://example.com/"}).encode())


@pytest.mark.parametrize(
    ("events", "complaint"),
    [
        ({"main": {"kind": "resend", "secret": "re_marker"}}, "starts with whsec_"),
        ({"main": {"kind": "ses", "secret": "marker"}}, "32 to 200"),
        ({"main": {"kind": "ses", "secret": "m" * 32, "old_secret": ""}}, "32 to 200"),
        ({"mian": {"kind": "resend", "secret": RESEND_SECRET + "\n"}}, "mian is not a provider's name"),
    ],
)
def test_bad_event_settings_are_named_without_their_secret(events, complaint):
    with pytest.raises(BadSettings, match=complaint) as refusal:
        load_settings(database_url="postgres://", providers={"main": {"host": "relay"}}, provider_events=events)
    assert "marker" not in str(refusal.value)
