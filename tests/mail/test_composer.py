import hashlib
import tracemalloc

import msgspec
import pytest

from outboxd.mail.composer import compose
from outboxd.mail.content import Mailbox
from tests.mail.reading import NOTIFICATION_ID, content, file, mail, mailboxes, parse

FORWARDED = b"From: a@example.com\r\nSubject: Earlier\r\n\r\nHello\r\n"


def shape(part):
    if part.get_content_maintype() == "multipart":
        return {part.get_content_subtype(): [shape(child) for child in part.iter_parts()]}
    return part.get_content_type()


def test_the_composer_writes_a_plain_mail_exactly_so():
    assert mail({"to": "Lovelace, Ada <ada@example.org>", "subject": "Hi", "text": "One\n.\nTwo"}) == (
        b"Date: Fri, 15 Jan 2027 08:00:00 +0000\r\n"
        b"From: Acme <app@example.com>\r\n"
        b'To: "Lovelace, Ada" <ada@example.org>\r\n'
        b"Subject: Hi\r\n"
        b"Message-ID: <7b0c1a52-93de-5f04-8a6b-2c4d6e8f0a1b@example.com>\r\n"
        b"X-Notification-Id: 7b0c1a52-93de-5f04-8a6b-2c4d6e8f0a1b\r\n"
        b"Auto-Submitted: auto-generated\r\n"
        b"MIME-Version: 1.0\r\n"
        b"Content-Type: text/plain; charset=utf-8\r\n"
        b"Content-Transfer-Encoding: 7bit\r\n"
        b"\r\n"
        b"One\r\n.\r\nTwo\r\n"
    )


GOLDEN = {
    "scripts": {
        "from": "Александр Сергеевич Пушкин <a@bücher.example>",
        "bcc": "b@example.com",
        "subject": "ご注文ありがとうございます。発送の準備ができました 🎉",
        "text": "ご注文ありがとうございます。\n" * 5,
    },
    "everything": {
        "to": ["a@example.com", "Zoë <z@example.com>"],
        "cc": "c@example.com",
        "reply_to": "Help <help@example.com>",
        "subject": "A subject that is long enough to need folding, since it goes on and on for a while",
        "headers": {"X-B": "2", "List-Id": "Grüße <news.example.com>"},
        "text": "Thanks for your order from our café. \n" * 3,
        "html": "<p>" + "long " * 300 + '<img src="cid:logo">',
        "attachments": [
            file("logo.png", bytes(range(256)), content_id="logo"),
            file('résumé; 四月 "v2".csv', b"a,b\n"),
            file("earlier.eml", FORWARDED),
            file("invite.ics", b"BEGIN:VCALENDAR\r\nMETHOD:REQUEST\r\n"),
        ],
    },
}


@pytest.mark.parametrize(
    ("name", "digest"),
    [("scripts", "703a0b6a5fbe122c2b15d24b9c6a4b9e"), ("everything", "5bc84ee210fd328689890e7d59792e1f")],
)
def test_version_2_never_changes_its_bytes(name, digest):
    assert hashlib.sha256(mail(GOLDEN[name])).hexdigest()[:32] == digest


def test_content_from_a_later_version_is_not_composed_differently():
    with pytest.raises(ValueError, match="composer version 99"):
        compose(msgspec.structs.replace(content({"text": "Hi"}), composer=99), NOTIFICATION_ID)


LOGO, PDF = file("logo.png", b"png", content_id="logo"), file("a.pdf", b"pdf")


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"html": "h", "text": ""}, "text/html"),
        ({"html": "h", "text": "t"}, {"alternative": ["text/plain", "text/html"]}),
        ({"html": "h", "attachments": [LOGO]}, {"related": ["text/html", "image/png"]}),
        ({"text": "", "attachments": [LOGO]}, {"mixed": ["text/plain", "image/png"]}),
        (
            {"html": "h", "text": "t", "attachments": [PDF, LOGO]},
            {"mixed": [{"alternative": ["text/plain", {"related": ["text/html", "image/png"]}]}, "application/pdf"]},
        ),
    ],
)
def test_a_mail_has_only_the_levels_it_needs(document, expected):
    assert shape(parse(mail(document))) == expected


def test_blind_addresses_are_nowhere_in_the_mail():
    raw = mail({"text": "Hi", "bcc": ["Hidden <hidden@example.com>"]})
    assert b"hidden" not in raw.lower()
    assert parse(raw)["To"] == "undisclosed-recipients:;"


def test_only_a_local_part_is_ever_sent_in_eight_bits():
    raw = mail({"text": "ü", "subject": "ü", "to": "Jörg <jörg@bücher.example>"})
    assert mailboxes(raw, "To") == [Mailbox("jörg@xn--bcher-kva.example", "Jörg")]
    assert raw.replace("jörg@".encode(), b"").isascii()


def test_long_tokens_stay_intact():
    url, references = f"<https://example.com/{'u' * 958}>", " ".join(f"<{n:0100}@example.com>" for n in range(40))
    raw = mail({"text": "Hi", "headers": {"List-Unsubscribe": url, "References": references}})
    assert f"\r\nList-Unsubscribe: {url}\r\n".encode() in raw
    assert f"References: {references}\r\n".encode() in raw.replace(b"\r\n ", b" ")


def test_only_the_phrase_of_a_list_id_is_encoded():
    raw = mail({"text": "Hi", "headers": {"List-Id": "Grüße <news.example.com>"}})
    assert b" <news.example.com>\r\n" in raw
    assert parse(raw)["List-Id"] == "Grüße <news.example.com>"


def test_an_operators_header_beats_a_callers_which_beats_our_auto_submitted():
    document = {"text": "Hi", "headers": {"auto-submitted": "no", "X-Team": "caller"}}
    message = parse(mail(document, {"x-team": "operator", "Message-ID": "<other@example.com>"}))
    assert message.get_all("Auto-Submitted") == ["no"]
    assert message.get_all("X-Team") == ["operator"]
    assert message.get_all("Message-ID") == [f"<{NOTIFICATION_ID}@example.com>"]


def test_the_order_in_which_headers_were_stored_does_not_matter():
    assert mail({"text": "Hi", "headers": {"A": "1", "B": "2"}}) == mail(
        {"text": "Hi", "headers": {"B": "2", "A": "1"}}
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a" * 998, "7bit"),
        ("a" * 999, "quoted-printable"),
        ("Meet me at the café", "quoted-printable"),
        ("Да", "base64"),
        ("\x7f" * 999, "base64"),
    ],
    ids=range(5),
)
def test_text_takes_the_plainest_encoding_that_suits_it(text, encoding):
    message = parse(mail({"text": f"\n{text}\n"}))
    assert message["Content-Transfer-Encoding"] == encoding
    assert message.get_content() == f"\r\n{text}\r\n"


@pytest.mark.parametrize(("codec", "fields"), [("utf-8", {}), ("latin-1", {"content_type": "text/csv;charset=latin1"})])
def test_a_text_file_keeps_its_name_charset_and_bytes(codec, fields):
    name = 'résumé; 四月 "v2".csv'
    (part,) = parse(mail({"text": "Hi", "attachments": [file(name, "é\n".encode(codec), **fields)]})).iter_attachments()
    assert (part.get_filename(), part.get_content()) == (name, "é\n")


def test_an_attached_mail_is_enclosed_as_it_is():
    raw = mail({"text": "Hi", "attachments": [file("a.eml", FORWARDED.replace(b"\r", b""))]})
    (part,) = parse(raw).iter_attachments()
    assert FORWARDED in raw
    assert part.get_content()["Subject"] == "Earlier"


@pytest.mark.parametrize(
    ("content_type", "data"),
    [
        ("message/rfc822", FORWARDED + b"caf\xe9"),
        ("message/rfc822", FORWARDED + b"\0"),
        ("message/rfc822", FORWARDED + b"x" * 999),
        ("message/rfc822", FORWARDED + f"--=_{NOTIFICATION_ID}.m--\r\n".encode()),
        ("message/rfc822", b"not a mail"),
        ("message/partial", FORWARDED),
        ("multipart/mixed; boundary=x", b"--x--"),
    ],
    ids=range(7),
)
def test_a_composite_file_that_cannot_be_enclosed_goes_as_plain_bytes(content_type, data):
    raw = mail({"text": "Hi", "attachments": [file("a.eml", data, content_type=content_type)]})
    (part,) = parse(raw).iter_attachments()
    assert (part.get_content_type(), part.get_content()) == ("application/octet-stream", data)


def test_a_large_file_is_intact_and_costs_little_more_memory_than_the_mail():
    data = bytes(range(251)) * 10_000
    stored = content({"text": "Hi", "attachments": [file("a.bin", data)]})
    tracemalloc.start()
    try:
        raw = compose(stored, NOTIFICATION_ID)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * len(raw)
    assert next(parse(raw).iter_attachments()).get_content() == data
