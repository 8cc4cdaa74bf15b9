"""Whatever is accepted can be composed, and an independent parser reads back what the caller wrote."""

import re
from base64 import b64decode

import jsonschema_rs
from hypothesis import example, given, settings
from hypothesis import strategies as st

from outboxd.errors import InvalidFields
from outboxd.mail.content import Mailbox
from outboxd.mail.request import MessageRequest
from tests.mail.reading import NOTIFICATION_ID, file, mail, mailboxes, parse

SCHEMA = jsonschema_rs.validator_for(MessageRequest.model_json_schema())
TRAPS = [*" \t\"\\,;:<>@().'%*=_é語🎉\u00a0", "=?", "?=", "=?utf-8?q?a=0D=0AX-Test:_1?=", "word ", "x" * 70, "é" * 30]
BODY_TRAPS = [
    "\n",
    "\r",
    "\r\n",
    "\n.\n",
    " \n",
    "\x1b",
    "\u2028",
    "=20\n",
    "y" * 999,
    f"\n--=_{NOTIFICATION_ID}.a--\n",
]


def lines(limit, *more_traps):
    """Half of them ASCII, which the composer writes in other ways."""
    traps = [*TRAPS, *more_traps]
    anything = st.sampled_from(traps) | st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"])
    ascii_only = st.sampled_from([trap for trap in traps if trap.isascii()])
    pieces = st.lists(anything, max_size=30) | st.lists(ascii_only, max_size=30)
    return pieces.map(lambda pieces: "".join(pieces)[:limit])


bodies = lines(10_000, *BODY_TRAPS).filter(bool)
addresses = st.sampled_from(["a@example.com", "O'Neil+x=y@mail.test", "l" * 200 + "@example.org"])
people = st.lists(st.builds(Mailbox, addresses, lines(256).map(str.strip)), min_size=1, max_size=3)
files = st.builds(file, lines(255).map(str.strip).filter(bool), st.binary(max_size=200))


def typed(mailbox):
    name = re.sub(r'(["\\])', r"\\\1", mailbox.name)
    return f'"{name}" <{mailbox.address}>'


def crlf(text):
    return re.sub(r"\r\n|\r|\n", "\r\n", text)


@settings(max_examples=200)
@given(lines(2000, "z" * 989, " " * 990), lines(900))
def test_subjects_and_custom_headers_read_back_and_add_no_header(subject, note):
    raw = mail({"text": "Hi", "subject": subject, "headers": {"X-Note": note}})
    message = parse(raw)
    assert raw.isascii()
    assert (message["Subject"], message["X-Note"]) == (subject.strip(), note.strip())
    assert message.keys() == parse(mail({"text": "Hi", "headers": {"X-Note": "plain"}})).keys()
    assert all(len(word) <= 75 and b64decode(word[10:-2]).decode() for word in re.findall(rb"=\?utf-8\?b\?\S+", raw))


@given(people, people, people)
def test_mailboxes_read_back(senders, to, reply_to):
    raw = mail({"text": "Hi", "from": typed(senders[0]), "to": [*map(typed, to)], "reply_to": [*map(typed, reply_to)]})
    assert raw.isascii()
    for header, expected in {"From": senders[:1], "To": to, "Reply-To": reply_to}.items():
        assert mailboxes(raw, header) == expected
        assert [found.addr_spec for found in parse(raw)[header].addresses] == [each.address for each in expected]


@settings(max_examples=200)
@given(bodies, st.sampled_from(["text", "html"]))
@example("é" + "x" * 69 + " \n", "text")
def test_a_lone_body_reads_back_ending_in_a_line_break(body, field):
    raw = mail({field: body})
    message = parse(raw)
    assert raw.isascii()
    assert message.get_content() == crlf(body).removesuffix("\r\n") + "\r\n"
    if message["Content-Transfer-Encoding"] != "7bit":
        assert max(map(len, raw.partition(b"\r\n\r\n")[2].split(b"\r\n"))) <= 76


@given(bodies, bodies, st.lists(files, max_size=2), st.lists(files, max_size=2))
def test_bodies_and_files_read_back(text, html, inline, attached):
    inline = [{**each, "content_id": f"id{number}"} for number, each in enumerate(inline)]
    raw = mail({"text": text, "html": html, "attachments": attached + inline})
    text_part, html_part, *file_parts = (part for part in parse(raw).walk() if not part.is_multipart())
    assert raw.isascii()
    assert (text_part.get_content(), html_part.get_content()) == (crlf(text), crlf(html))
    for part, sent in zip(file_parts, inline + attached, strict=True):
        assert part["Content-Disposition"].params["filename"] == sent["filename"]
        assert part.get_payload(decode=True) == b64decode(sent["content"])
        assert part["Content-ID"] == (f"<{sent['content_id']}>" if "content_id" in sent else None)


@settings(max_examples=400)
@given(st.sampled_from(["to", "subject", "name", "value", "content", "content_type", "content_id"]), st.data())
def test_odd_input_is_either_refused_or_fits_the_schema_and_composes(field, data):
    pieces = [*TRAPS, "\n", "\0", "a@example.com", "text/plain", "; a=b", "message/rfc822", "YQ==", "YWJj", "z" * 990]
    odd = "".join(data.draw(st.lists(st.sampled_from(pieces), max_size=3)))
    document = {"text": "Hi"} | {
        "to": {"to": odd},
        "subject": {"subject": odd},
        "name": {"headers": {odd: "x"}},
        "value": {"headers": {"X-A": odd}},
    }.get(field, {"attachments": [file("a", b"a") | {field: odd}]})
    try:
        raw = mail(document)
    except InvalidFields:
        return
    assert SCHEMA.is_valid(document)
    assert parse(raw).get_body().get_content().strip() == "Hi"
