"""Raw MIME: what is read from it, what is changed in it, and what tells two mails apart."""

import random
import re
from base64 import b64encode
from types import SimpleNamespace

import pytest

from outboxd.errors import InvalidFields
from outboxd.intake.admission import parse_submission
from outboxd.mail.composer import compose
from outboxd.mail.content import Mailbox, envelope
from outboxd.mail.readable import readable

FROM = b"From: a@example.com\r\n"
MULTIPART = (
    b'From: "A, B" <a@example.com> (c)\r\nTo: g: b@example.org, C <c@example.org>;\r\nSubject: =?utf-8?q?=C3=A9?=\r\n'
    b'X-Outboxd-Metadata: {"a": "b"}\r\nContent-Type: multipart/mixed;\r\n boundary="one"\r\n\r\n'
    b"--one\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n=C3=A9\r\n"
    b"--one\r\nContent-Type: message/rfc822\r\n\r\nContent-Disposition: attachment; filename*0*=utf-8''%C3%A9\r\n"
    b"Content-Transfer-Encoding: base64\r\n\r\nAAEC\r\n--one--\r\n"
)


def submission(data, **fields):
    return parse_submission(SimpleNamespace(user=""), "key", {"raw": b64encode(data).decode(), **fields}, "", 1)


def content(data, **fields):
    request = submission(data, **fields).request
    return request.content(sender=Mailbox("default@example.com"), default_to=[Mailbox("team@example.com")], date=0)


def test_only_our_own_and_providers_headers_are_touched():
    kept = (
        b"Received: by x\r\nDKIM-Signature: v=1;\r\n\tb=x\r\nfrom:a@example.com\r\nX-Odd:  \xe9 \r\nMessage-Id: <m>\r\n"
    )
    removed = (
        b"Bcc : b@example.org,\r\n c@example.org\r\nX-SES-CONFIGURATION-SET: x\r\nResend-Idempotency-Key: x\r\n"
        b"x-notification-id: x\r\nX-Outboxd-Priority: low\r\nIdempotency-Key: x\r\nReturn-Path: <r@example.com>\r\n"
        b"x-dedupe: theirs\r\nDate:\r\n"
    )
    mail = content(removed + kept + b"\r\nBcc: text\r\n")
    added = b"Date: Thu, 01 Jan 1970 00:00:00 +0000\r\nX-Notification-Id: n\r\nX-Dedupe: ours\r\n"
    assert compose(mail, "n", {"X-Dedupe": "ours"}) == kept + added + b"\r\nBcc: text\r\n"
    assert (mail.envelope_sender, envelope(mail)) == ("r@example.com", ["b@example.org", "c@example.org"])


@pytest.mark.parametrize(
    ("data", "body"),
    [
        (b"Subject: s\n\na\nb\rc", b"a\r\nb\r\nc\r\n"),
        (b"Subject: s\r\nNo empty line\r\nFrom: x@y.test\r\n", b"No empty line\r\nFrom: x@y.test\r\n"),
        (b"\xef\xbb\xbfSubject: s\r\n\r\n\r\nText\r\n", b"\r\nText\r\n"),
        (b"From a@example.com Mon Jan  4 09:00:00 2027\nSubject: s\n", b""),
    ],
)
def test_mail_as_scripts_write_and_save_it_is_completed(data, body):
    head, _, sent = compose(content(data), "n").partition(b"\r\n\r\n")
    assert sent == body
    assert re.findall(rb"(?m)^(?:Subject|From|Message-ID): (\S+)", head) == [
        b"s",
        b"default@example.com",
        b"<n@example.com>",
    ]


@pytest.mark.parametrize(
    "header",
    [
        "x@bank.test <a@example.com>",
        "a@example.com, x@bank.test",
        "<a@example.com> <x@bank.test>",
        'a@example.com (() " ) x@bank.test (")',
        "group: a@example.com, x@bank.test;",
        "a@example.com\r\nSender: x@bank.test",
    ],
)
def test_no_address_hides_from_the_check_of_senders(header):
    authors = submission(f"From: {header}\r\n".encode()).request.raw.authors
    assert {one.address for one in authors} == {"a@example.com", "x@bank.test"}


@pytest.mark.parametrize(
    ("data", "fields", "error"),
    [
        (FROM + b"FROM : x@bank.test\r\n", {}, "raw: must have only one From"),
        (b"From: Nobody\r\n", {}, "raw: its From header must hold an address"),
        (b'From: "x <a@example.com>\r\n', {}, "raw: its From header is not valid"),
        (FROM + b"To: b@\r\n", {}, "raw: its To header is not valid"),
        (FROM + b"\r\n\0", {}, "raw: must not hold NUL"),
        (b"X: y\r\n" * 30_000, {}, "raw: must have at most 131072 bytes of headers"),
        (b"To: b@example.org\r\n" * 51, {}, "to: to, cc and bcc must have at most 50"),
        (FROM + b"X-Outboxd-Sensitve: true\r\n", {}, "raw: has an unknown X-Outboxd-"),
        (FROM + b"X-Outboxd-Sensitive: maybe\r\n", {}, "sensitive: must be"),
        (FROM, {"subject": "x"}, "subject: cannot be given with raw"),
        (FROM, {"from": "a@example.com"}, "from: cannot be given with raw"),
        (FROM, {"raw": "From: a@example.com"}, "raw: must be the whole mail"),
    ],
)
def test_a_bad_mail_is_refused_with_its_cause(data, fields, error):
    with pytest.raises(InvalidFields, match=f"^{error}"):
        submission(data, **fields)


def test_options_come_from_headers_unless_the_request_gives_them():
    options = b"X-Outboxd-Priority: High\r\nX-Outboxd-If-Unsure: hold\r\nx-outboxd-expires-in: 900\r\n"
    request = submission(options + b"X-Outboxd-Metadata-Order: 7\r\n" + MULTIPART, if_unsure="resend").request
    assert (request.priority, request.if_unsure, request.expires_in) == ("high", "resend", 900)
    assert request.metadata == {"a": "b", "order": "7"}


def test_a_field_that_is_written_as_never_set_leaves_the_option_to_its_header():
    mail = b"X-Outboxd-Stream: news\r\nX-Outboxd-Priority: low\r\nX-Outboxd-Send-At: 2030-01-31T09:00:00Z\r\n"
    mail += b"X-Outboxd-Sensitive: yes\r\n" + FROM
    request = submission(mail, stream="", priority="", send_at="0001-01-01T00:00:00Z", sensitive=False).request
    assert (request.stream, request.priority, request.sensitive) == ("news", "low", False)
    assert request.send_at.year == 2030


def test_the_fingerprint_covers_what_a_mail_says_and_not_how():
    def same(old, new, **fields):
        assert old in MULTIPART
        return submission(MULTIPART.replace(old, new), **fields).fingerprint == submission(MULTIPART).fingerprint

    assert same(b"one", b"two")
    assert same(b"Subject:", b"Date: now\r\nMessage-ID: <new>\r\nSubject:")
    assert same(b"quoted-printable\r\n\r\n=C3=A9", b"base64\r\n\r\nw6k=")
    assert not same(b"AAEC", b"AAED")
    assert not same(b"q?=C3=A9", b"q?x")
    assert not same(b"c@example.org", b"d@example.org")
    assert not same(b"one", b"one", priority="high")


def test_deep_and_wide_mail_is_still_read_and_told_apart():
    deep = b"Content-Type: message/rfc822\r\n\r\n" * 5_000
    wide = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n" + b"--b\r\n\r\n" * 5_000
    for start in (deep, wide):
        assert submission(start + b"a").fingerprint != submission(start + b"b").fingerprint


def test_any_garbled_mail_is_refused_or_else_sent_whole_and_readable():
    chance, sent = random.Random(1), 0
    pieces = [*b"< > ( ) @ : ; = \" \\ , * ' % \r \n \xff =? ?= -- utf-16 idna".split(b" "), b" ", b"\r\n", b""]
    for _ in range(2_000):
        data = bytearray(MULTIPART)
        for _ in range(chance.randint(1, 5)):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(6)] = chance.choice(pieces)
        try:
            mail = content(bytes(data))
        except InvalidFields:
            continue
        wire, sent = compose(mail, "n"), sent + 1
        assert not re.search(rb"\r(?!\n)|(?<!\r)\n", wire)
        assert wire.partition(b"\r\n\r\n")[2] == mail.raw.body
        assert readable(mail).raw is None
    assert sent > 500
