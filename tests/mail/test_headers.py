import pytest

from outboxd.mail.headers import check_header_syntax, check_headers

OURS = ["From", "TO", "cc", "bcc", "Reply-To", "Subject", "Date", "MIME-Version", "X-Notification-Id"]
SERVERS = ["Sender", "Return-Path", "Resent-To", "Content-Type", "DKIM-Signature", "Received", "ARC-Seal"]
PROVIDERS = ["X-SES-SOURCE-ARN", "X-PM-Tag", "X-SMTPAPI", "X-Mailgun-Tag", "X-MC-BccAddress", "X-MSYS-API"]


@pytest.mark.parametrize("name", [*OURS, *SERVERS, *PROVIDERS, "Resend-Idempotency-Key"])
def test_a_reserved_header_is_well_formed_but_not_a_callers_to_set(name):
    assert check_header_syntax({name: "x"}) == {name: "x"}
    with pytest.raises(ValueError, match=f"{name} is reserved"):
        check_headers({name: "x"})


@pytest.mark.parametrize("name", ["Auto-Submitted", "List-Unsubscribe", "In-Reply-To", "X-Topic", "Today", "X-PMO"])
def test_an_ordinary_header_is_kept_and_trimmed(name):
    assert check_headers({name: " a\tb "}) == {name: "a\tb"}


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        *(({name: "secret"}, "name must be") for name in ["", "Bcc ", "A:B", "A\n", "Ü", "N" * 77]),
        ({"X-A": "secret", "x-a": "b"}, "given twice"),
        ({"X-A": "secret\r\n folded"}, "one line"),
        ({"X-A": "s" * 994}, "word too long"),
        ({"X-A": "secret" + " " * 2000 + "b"}, "word too long"),
        ({"X-A": "secret " * 1200}, "at most 8000"),
        ({f"X-{n}": "secret " * 1000 for n in range(5)}, "at most 32000"),
        ({f"X-{n}": "" for n in range(51)}, "at most 50"),
        ({"List-Unsubscribe": "<https://example.com/secret/ü>"}, "plain ASCII"),
        ({"References": "<secret@example.com>\r\nBcc: <b@example.com>"}, "one line"),
    ],
)
def test_a_malformed_header_is_refused_without_its_value(headers, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        check_header_syntax(headers)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("value", ["secret", "<secret@a> <b@c>", "<secret é@a>", f"<{'s' * 900}@a>"], ids=range(4))
def test_a_message_id_must_be_one_id(value):
    with pytest.raises(ValueError, match="must be one ID"):
        check_headers({"Message-ID": value})
