"""From a JSON request to a mail, and back through the standard library's parser."""

import email
import email.policy
import json
import re
from base64 import b64encode
from email.header import decode_header, make_header
from email.utils import getaddresses

import msgspec

from outboxd.mail.composer import compose
from outboxd.mail.content import Content, Mailbox
from outboxd.mail.request import MessageRequest
from outboxd.mail.strict_json import parse_json
from outboxd.mail.validation import validate

NOTIFICATION_ID = "7b0c1a52-93de-5f04-8a6b-2c4d6e8f0a1b"
SENDER = Mailbox("app@example.com", "Acme")
NOTIFY = Mailbox("ops@example.com")
DATE = 1_800_000_000


def request(document):
    return validate(MessageRequest, parse_json(json.dumps(document).encode()))


def content(document):
    accepted = request(document).content(sender=SENDER, default_to=[NOTIFY], date=DATE)
    return msgspec.json.decode(msgspec.json.encode(accepted), type=Content)


def mail(document, extra_headers=None):
    raw = compose(content(document), NOTIFICATION_ID, extra_headers or {})
    assert raw.endswith(b"\r\n")
    for line in raw.split(b"\r\n"):
        assert len(line) <= 998
        assert not re.search(rb"[\r\n\0]", line)
    assert not re.search(rb"\r\n[ \t]+\r\n", raw[: raw.index(b"\r\n\r\n") + 2]), "a header has a blank folded line"
    return raw


def parse(raw):
    message = email.message_from_bytes(raw, policy=email.policy.default)
    assert [part.defects for part in message.walk() if part.defects] == []
    return message


def mailboxes(raw, header):
    """Through the older parser, as the newer puts a space between the encoded-words of a long name."""
    values = email.message_from_string(raw.decode()).get_all(header, [])
    pairs = getaddresses([value.replace("\r\n", "") for value in values])
    return [Mailbox(address, str(make_header(decode_header(name)))) for name, address in pairs if address]


def file(filename, data, **fields):
    return {"filename": filename, "content": b64encode(data).decode(), **fields}
