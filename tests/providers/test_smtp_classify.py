import pytest
from hypothesis import given
from hypothesis import strategies as st

from outboxd_worker.providers.replies import cause_of
from outboxd_worker.providers.smtp.classify import Stage, classify_acceptance, classify_refusal, reply_text

MEANINGS = {
    ("refused", "no_such_mailbox"): [
        "RCPT 550 5.1.1 <a@example.org>: Recipient address rejected: User unknown in local recipient table",
        "RCPT 550 5.1.1 <sender@example.org>: no mailbox here",
        "RCPT 556 5.1.10 Domain accepts no mail",
        "RCPT 550 No such user here",
        "RCPT 552 1 Requested mail action aborted, mailbox not found",
        "RCPT 554 delivery error: dd This user doesn't have a yahoo.com account (a@yahoo.com) [0]",
        "RCPT 550 Invalid recipient <a@example.org> (#5.1.1)",
        "RCPT 550 5.0.0 <a@example.org>... User unknown",
    ],
    ("refused", "mail"): [
        "MAIL 552 5.3.4 Message size exceeds fixed limit",
        "DATA 552 Message is too long.",
        "RCPT 550 restricted characters in address",
    ],
    ("refused", "unproven"): [
        "RCPT 550 5.7.1 User unknown",
        "RCPT 550 5.1.1 Blocked by policy",
        "RCPT 550 5.1.1 Refused due to recipient preferences",
        "RCPT 552 5.1.1 <a@example.org> recipient rejected - extended quota violation",
        "RCPT 552 5.1.1 Postfach voll",
        "RCPT 550 Requested action not taken: mailbox unavailable",
        "RCPT 550 5.4.1 Recipient address rejected: Access denied",
        "RCPT 552 5.2.2 Mailbox full",
        "RCPT 550 5.7.1 <SubmissionQuotaExceeded@example.org>: no",
        'RCPT 550 <"user unknown"@example.org>: no',
        "MAIL 550 5.1.1 User unknown",
        "DATA 552 Kontingent erschöpft",
        "DATA 554 Message rejected: Email address is not verified.",
    ],
    ("refused", "sender"): [
        "RCPT 550 5.1.0 <shop@example.com>: Sender address rejected: User unknown",
        "RCPT 553 5.1.8 Domain not found",
        "RCPT 554 5.7.1 <a@example.org>: Relay access denied",
        "RCPT 550 5.7.54 SMTP; Unable to relay recipient in non-accepted domain",
        "RCPT 554 5.7.1 <a@example.org>: Recipient address rejected: Access denied",
        "RCPT 550 relay not permitted",
        "RCPT 550 Sender verify failed",
        "DATA 550 You have reached your daily email sending quota.",
    ],
    ("deferred", "recipient"): [
        "RCPT 450 4.2.0 Greylisted",
        "RCPT 450 4.2.1 The user is receiving too many requests",
        "RCPT 452 4.2.2 Over quota",
        "RCPT 454 4.7.1 <a@example.org>: Relay access denied",
        "RCPT 552 Too many recipients",
        "RCPT 550 5.1.1 <a@example.org> - 203.0.113.222 has sent to too many recipients this hour.",
        "RCPT 450 4.1.1 Recipient address rejected: unverified address: host said: too much mail from you",
    ],
    ("deferred", "unproven"): ["MAIL 450 4.7.1 Rate limit for this sender", "DATA 451 4.3.0 Queue file write error"],
    ("unavailable", "connection"): ["SESSION 554 No service"],
    ("unavailable", "throttled"): [
        "DATA 550 Too many requests. You can only make 10 requests per second.",
        "DATA 454 Throttling failure: Maximum sending rate exceeded.",
        "DATA 454 Throttling failure: Daily message quota exceeded.",
        "DATA 432 4.3.2 Concurrent connections limit exceeded.",
        "DATA 554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException",
        "DATA 550 5.4.5 Daily user sending limit exceeded.",
        "MAIL 550 5.4.5 Daily SMTP relay limit exceeded for user.",
    ],
    ("unavailable", "unproven"): [
        "MAIL 530 5.7.0 Authentication required",
        "RCPT 535 5.7.8 Credentials expired",
        "DATA 421 4.3.2 Shutting down",
        "DATA 454 Temporary service failure",
    ],
}


@pytest.mark.parametrize(("case", "meaning"), [(case, key) for key, cases in MEANINGS.items() for case in cases])
def test_what_a_refusal_means(case, meaning):
    stage, reply = case.split(" ", 1)
    outcome = classify_refusal(Stage[stage], reply)
    missing = outcome.cause_code == "no_such_mailbox"
    assert (outcome.result, outcome.cause_code if missing else outcome.hint or outcome.blame) == meaning


@pytest.mark.parametrize(
    ("reply", "message_id"),
    [
        ("250 2.0.0 Ok: queued as 4XyZ12", "4XyZ12"),
        ("250 Ok 0100018c2f-5d1e8a7b-9c3d-4e2f-000000", "0100018c2f-5d1e8a7b-9c3d-4e2f-000000"),
        ("250 OK id=1rAbCd-000123-4e", "1rAbCd-000123-4e"),
        ("250 2.0.0 OK  1700000000 d9-20020a17si.12 - gsmtp", "d9-20020a17si.12"),
        ("250 2.0.0 OK <id@host.example.com> [Hostname=host.example.com]", "id@host.example.com"),
        ("250 2.0.0 3BKA1x2 Message accepted for delivery", "3BKA1x2"),
        ("250 Great success", None),
        ("250", None),
    ],
)
def test_the_relays_id_is_read_from_its_acceptance(reply, message_id):
    assert classify_acceptance(f"{reply}\r".encode(), []).provider_message_id == message_id


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("550 5.1.1 <ann@example.org>: User unknown", "550 5.1.1 *: User unknown"),
        ('550 "ann lee"@example.org is gone', "550 * is gone"),
        ("554 5.7.1 Client [192.0.2.1] blocked by list.example.net", "554 5.7.1 Client * blocked by *"),
        ("451 4.7.1 Try in 300 seconds (id 4F2A1)", "451 4.7.1 Try in * seconds (id *"),
        ("550 5.7.1 No. abcdef - gsmtp", "550 5.7.1 No."),
        ("HTTP 403 validation_error: The example.com domain is bad", "HTTP 403 validation_error: The * domain is bad"),
    ],
)
def test_a_cause_keeps_the_codes_and_drops_what_varies(reply, cause):
    assert cause_of(reply) == cause


@given(st.sampled_from(Stage), st.binary(max_size=40), st.integers(1, 40))
def test_any_bytes_make_a_reply_that_can_be_stored(stage, noise, times):
    outcome = classify_refusal(stage, reply_text(b"550 " + (noise + b" ann@example.org ") * times))
    assert outcome.reply.isprintable()
    assert len(outcome.reply) <= 500
    assert "ann" not in outcome.cause
