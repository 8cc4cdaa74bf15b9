"""What each provider's events are taken to say."""

import json

import pytest

from outboxd.config.settings import load_settings
from outboxd.delivery.event_formats import mailgun, postmark, resend, sendgrid, ses
from outboxd.errors import BadSettings, InvalidJson
from tests.jobs.samples import (
    DEAD,
    RESEND_SECRET,
    mailgun_event,
    postmark_event,
    resend_event,
    sendgrid_event,
    ses_bounce,
    ses_complaint,
    ses_event,
    through_sns,
)

ID = "9b1de5a2-40c7-8f3e-a6d1-73c0e8b2f495"


def read_resend(body):
    return next(iter(resend.read(body)), None)


def read_sns(body):
    return next(iter(ses.read(body)), None)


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
    assert from_ses.updates[0].cause_code == (
        "soft_bounce" if kind == "Transient" else cause.partition(":")[0].replace(" ", "_")
    )
    assert from_ses.notification_id == from_resend.notification_id == ID


def test_an_out_of_office_reply_is_no_bounce_and_not_spam_is_no_complaint():
    assert said(read_sns(ses_bounce(ID, "Transient", "General", None).encode())) == [("sent", None)]
    assert read_sns(ses_complaint(ID, "not-spam").encode()) is None


def test_a_complaint_that_names_several_is_pinned_on_none_of_them():
    event = read_resend(resend_event("complained", ID, to=["a@example.org", "b@example.org"]).encode())
    assert said(event) == [("sent", None)] * 2


def test_an_ses_complaint_counts_only_if_it_names_one_recipient_and_is_about_this_mail():
    def complaint(*addresses, **more):
        listed = [{"emailAddress": address} for address in addresses]
        return said(read_sns(ses_event("Complaint", ID, complainedRecipients=listed, **more).encode()))

    assert complaint("a@example.org", complaintSubType=None) == [("complained", "complained of spam")]
    assert complaint("a@example.org", "b@example.org") == [("sent", None)] * 2
    assert complaint("a@example.org", complaintSubType="OnAccountSuppressionList") == [
        ("bounced", "dropped by the provider: OnAccountSuppressionList")
    ]


def from_resend(kind, **data):
    return resend.read(resend_event(kind, ID, **data).encode())


def from_postmark(kind, **fields):
    return postmark.read(postmark_event(kind, {"notification_id": ID}, **fields).encode())


def from_sendgrid(kind, **fields):
    return sendgrid.read(json.dumps([sendgrid_event(kind, {"notification_id": ID}, **fields)]).encode())


def from_mailgun(kind, reason=None, severity="permanent", **status):
    fields = {"reason": reason, "severity": severity, "delivery-status": status}
    return mailgun.read(mailgun_event(kind, {"notification_id": ID}, **fields).encode())


DROPPED = "dropped by the provider: "


@pytest.mark.parametrize(
    ("events", "state", "code", "cause"),
    [
        (from_resend("failed", failed={"reason": "reached_daily_quota"}),
            "bounced", "soft_bounce", DROPPED + "reached_daily_quota"),
        (from_resend("suppressed"), "bounced", "bounced", DROPPED + "on its suppression list"),
        (from_postmark("Delivery"), "delivered", None, None),
        (from_postmark("SpamComplaint"), "complained", "complaint", "complained of spam"),
        (from_postmark("Bounce", Type="HardBounce", Details=DEAD),
            "bounced", "no_such_mailbox", "no such mailbox: HardBounce 5.1.1"),
        (from_postmark("Bounce", Type="HardBounce", Details="550 5.7.1 No"),
            "bounced", "bounced", "bounced: HardBounce 5.7.1"),
        (from_postmark("Bounce", Type="SoftBounce", Details=DEAD),
            "bounced", "soft_bounce", "bounced: SoftBounce 5.1.1"),
        (from_postmark("Bounce", Type="SMTPApiError"), "bounced", "bounced", DROPPED + "SMTPApiError"),
        (from_postmark("Bounce", Type="AutoResponder"), "sent", None, None),
        (from_postmark("Bounce", Type="Transient"), "sent", None, None),
        (from_sendgrid("processed"), "sent", None, None),
        (from_sendgrid("delivered"), "delivered", None, None),
        (from_sendgrid("spamreport"), "complained", "complaint", "complained of spam"),
        (from_sendgrid("bounce", type="bounce", status="5.1.1", reason="Gone"),
            "bounced", "no_such_mailbox", "no such mailbox: bounce 5.1.1"),
        (from_sendgrid("bounce", type="blocked", reason="550 5.1.1 Gone"),
            "bounced", "soft_bounce", "bounced: blocked 5.1.1"),
        (from_sendgrid("bounce", reason="500 unknown recipient", bounce_classification="Invalid Address"),
            "bounced", "no_such_mailbox", "no such mailbox: bounce"),
        (from_sendgrid("dropped", reason="Bounced\0Address"), "bounced", "bounced", DROPPED + "Bounced Address"),
        (from_mailgun("accepted"), "sent", None, None),
        (from_mailgun("delivered"), "delivered", None, None),
        (from_mailgun("complained"), "complained", "complaint", "complained of spam"),
        (from_mailgun("failed", "bounce", code=550, message="5.1.1 Gone"),
            "bounced", "no_such_mailbox", "no such mailbox: bounce 5.1.1"),
        (from_mailgun("failed", "old", code=452, message="4.2.2 Full"), "bounced", "soft_bounce", "bounced: old 4.2.2"),
        (from_mailgun("failed", "suppress-bounce", code=605), "bounced", "bounced", DROPPED + "suppress-bounce"),
        (from_mailgun("failed", "generic", "temporary", code=550, message="5.1.1 Gone"), "sent", None, None),
    ],
)  # fmt: skip
def test_what_each_event_says(events, state, code, cause):
    [event] = events
    [update] = event.updates
    assert (event.notification_id, update.address) == (ID, "ada@example.org")
    assert (update.state, update.cause_code, update.cause) == (state, code, cause)


def test_an_event_without_a_tag_is_matched_by_a_header():
    headers, message_id = [{"name": "x-notification-ID", "value": ID}], f"{ID}@example.com"
    untagged = json.loads(ses_event("Delivery", None, recipients=["ada@example.org"]))
    untagged["mail"]["headers"] = headers
    events = [
        *ses.read(json.dumps(untagged).encode()),
        *resend.read(resend_event("delivered", None, headers=headers).encode()),
        *sendgrid.read(json.dumps([sendgrid_event("delivered", {"smtp-id": f"<{message_id}>"})]).encode()),
        *mailgun.read(mailgun_event("delivered", {}, message={"headers": {"message-id": message_id}}).encode()),
    ]
    assert [event.notification_id for event in events] == [ID] * 4


def test_one_unreadable_event_does_not_hold_back_its_batch():
    batch = [7, {"event": "bounce"}, {"event": "open"}, sendgrid_event("delivered", {"notification_id": 1042})]
    [event] = sendgrid.read(json.dumps(batch).encode())
    assert (event.notification_id, event.provider_message_id) == (None, "14c5d75ce93")


def test_names_and_either_shape_of_tags_are_read():
    tags = [{"name": "notification_id", "value": ID}]
    event = read_resend(resend_event("delivered", None, to=['"L, Ada" <ada@example.org>'], tags=tags).encode())
    assert (event.notification_id, event.updates[0].address) == (ID, "ada@example.org")


def test_events_that_we_have_no_use_for_are_passed_over():
    assert read_resend(b'{"type": "domain.updated", "data": {"id": 1}}') is None
    assert read_resend(resend_event("delivered", "another-application").encode()).notification_id is None
    assert read_sns(through_sns(ses_event("Open", ID)).encode()) is None
    assert read_sns(through_sns("Successfully validated SNS topic for Amazon SES event publishing.").encode()) is None


@pytest.mark.parametrize("read", [resend.read, ses.read])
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
        ({"main": {"kind": "postmark", "secret": "marker"}}, "32 to 200"),
        ({"main": {"kind": "sendgrid", "secret": "SG.marker"}}, "verification key"),
        ({"main": {"kind": "mailgun", "secret": "marker"}}, "signing key"),
        ({"mian": {"kind": "resend", "secret": RESEND_SECRET + "\n"}}, "mian is not a provider's name"),
    ],
)
def test_bad_event_settings_are_named_without_their_secret(events, complaint):
    with pytest.raises(BadSettings, match=complaint) as refusal:
        load_settings(database_url="postgres://", providers={"main": {"host": "relay"}}, provider_events=events)
    assert "marker" not in str(refusal.value)
