import json
from datetime import UTC, datetime

import jsonschema_rs
import pytest

from outboxd.errors import InvalidFields
from outboxd.mail.content import Content, Mailbox, envelope
from outboxd.mail.request import MessageRequest
from outboxd.mail.validation import validate
from tests.mail.reading import DATE, NOTIFY, SENDER, content, file, request

SCHEMA = MessageRequest.model_json_schema()


def refusal(document):
    with pytest.raises(InvalidFields) as raised:
        validate(MessageRequest, document)
    assert b"secret" not in json.dumps(raised.value.errors, ensure_ascii=False).encode()
    return raised.value.errors


def attached(**fields):
    return {"attachments": [{"filename": "a.bin", "content": "YQ==", **fields}]}


def one_line_fields(value):
    return {
        "subject": {"subject": value},
        "from": {"from": f'"{value}" <a@example.com>'},
        "to": {"to": f"{value} <a@example.com>"},
        "reply_to[0]": {"reply_to": [f"{value} <a@example.com>"]},
        "headers": {"headers": {"X-A": value}},
        "metadata": {"metadata": {value: "x"}},
        "attachments[0].filename": attached(filename=value),
        "attachments[0].content_type": attached(content_type=f"text/{value}"),
        "attachments[0].content_id": attached(content_id=value),
    }


def test_text_alone_is_a_whole_request():
    assert content({"text": "Hi"}) == Content(3, DATE, SENDER, "New message", text="Hi", to=[NOTIFY])


def test_notify_addresses_are_not_added_to_a_blind_copy():
    assert envelope(content({"text": "Hi", "bcc": "b@example.com"})) == ["b@example.com"]


def test_the_envelope_names_each_recipient_once():
    document = {"text": "Hi", "to": ["Ada@x.test", "b@x.test"], "cc": "A <ada@X.test>", "bcc": ["c@x.test", "B@x.test"]}
    assert envelope(content(document)) == ["Ada@x.test", "b@x.test", "c@x.test"]


def test_from_replaces_the_accounts_sender():
    assert content({"text": "Hi", "from": "B <b@example.org>"}).sender == Mailbox("b@example.org", "B")


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({name: None for name in SCHEMA["properties"] if name != "text"}, {}),
        ({"to": " a@EXAMPLE.com "}, {"to": ["a@example.com"]}),
        ({"to": [], "headers": {}, "attachments": [], "html": ""}, {}),
        ({"subject": " Hi "}, {"subject": "Hi"}),
        (attached(content="YW\r\nJj\nZA==\n"), attached(content="YWJjZA==")),
        (attached(content_type=None, content_id=None), attached()),
        (attached(content_id="<logo>"), attached(content_id="logo")),
        (attached(content_type="Text/CSV;Charset=latin1;"), attached(content_type="text/csv; charset=latin1")),
    ],
)
def test_input_as_people_write_it_means_the_same_as_clean_input(typed, clean):
    assert content({"text": "Hi", **typed}) == content({"text": "Hi", **clean})
    assert jsonschema_rs.is_valid(SCHEMA, {"text": "Hi", **typed})


@pytest.mark.parametrize(
    "time",
    ["2030-01-31T09:00:00Z", "2030-01-31t09:00:00.000000000z", "2030-01-31 10:00:00+01:00", "2030-01-31T04:00:00-0500"],
)
def test_a_time_is_read_with_its_offset(time):
    assert request({"text": "Hi", "send_at": time}).send_at == datetime(2030, 1, 31, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("filename", "content_type"),
    [
        ("A.PDF", "application/pdf"),
        ("a.tar.gz", "application/gzip"),
        ("a.csv", "text/csv; charset=utf-8"),
        ("pdf", "application/octet-stream"),
        ("a.unheard-of", "application/octet-stream"),
    ],
)
def test_a_files_type_follows_its_name(filename, content_type):
    assert content({"text": "", "attachments": [file(filename, b"")]}).attachments[0].content_type == content_type


@pytest.mark.parametrize("character", "\r\n\v\f\x1c\x1d\x1e\x85\u2028\u2029\0\x1b\x7f\ud83c", ids=ascii)
def test_no_break_or_control_gets_into_a_one_line_field(character):
    for value in (f"secret{character}", f"secret{character}b"):
        for field, fields in one_line_fields(value).items():
            assert [error.field for error in refusal({"text": "Hi", **fields})] == [field]


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"text": None}, "text", "is required, unless there is html"),
        ({"text": ""}, "text", "must not be empty"),
        ({"text": None, "html": ""}, "html", "must not be empty"),
        ({"text": 5}, "text", "must be a string"),
        ({"text": "secret\0"}, "text", "NUL"),
        ({"html": "secret\0"}, "html", "NUL"),
        ({"html": "secret\ud83c"}, "html", "lone surrogate"),
        ({"subjcet": "secret"}, "subjcet", "not a known field"),
        ({"sender": None}, "sender", "not a known field"),
        ({"secret@example.com": 1}, "*", "not a known field"),
        ({"subject": "s" * 2001}, "subject", "at most 2000 characters"),
        ({"to": ["a@example.com", "secret"]}, "to[1]", "with an @"),
        ({"to": [None]}, "to[0]", "must be a string"),
        ({"to": {"email": "secret"}}, "to", "an address or a list"),
        ({"from": ["secret@example.com"]}, "from", "must be a string"),
        ({"cc": ["a@example.com"] * 51}, "cc", "at most 50"),
        ({"to": ["a@example.com"] * 50, "bcc": "b@example.com"}, "to", "50 addresses in all"),
        ({"headers": {"bcc": "secret@example.com"}}, "headers", "bcc is reserved"),
        ({"headers": {"X-A": ["secret", "b"]}}, "headers.X-A", "must be a string"),
        ({"headers": ["X-A: secret"]}, "headers", "must be an object"),
        ({"headers": {"Return-Path": "secret"}}, "headers", "return_path"),
        ({"to": ""}, "to", "with an @"),
        ({"metadata": {"a": "secret\0"}}, "metadata.a", "NUL"),
        ({"metadata": {"": "secret"}}, "metadata", "a key must have 1 or more"),
        ({"metadata": {"a": "s" * 2001}}, "metadata.a", "at most 2000"),
        ({"attachments": ["secret"]}, "attachments[0]", "must be an object"),
        (attached(content=None), "attachments[0].content", "is required"),
        (attached(filename=" "), "attachments[0].filename", "blank"),
        (attached(content_type="secret"), "attachments[0].content_type", "media type"),
        (attached(content_type="a/b; c=1; C=2"), "attachments[0].content_type", "twice"),
        *(
            (attached(content=bad), "attachments[0].content", "base64")
            for bad in ["secret", "YQ=", "Y===", "YQ==YQ==", "Y=Q=", "YWJé", "Hi to A", "data:text/plain,YQ=="]
        ),
        ({"attachments": [file("a", b"", content_id="x")] * 2}, "attachments[1].content_id", "already used"),
        *(
            ({"send_at": bad}, "send_at", "RFC 3339")
            for bad in [1900000000, "2030-01-31", "2030-01-31T09:00:00", "1969-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
        ),
        ({"send_at": "2030-02-30T09:00:00Z"}, "send_at", "exists"),
        ({"send_at": "2030-01-31T09:00:00+24:00"}, "send_at", "exists"),
        ({"send_at": "2030-01-31T09:00:00Z", "expires_at": "2030-01-31T10:00:00+01:00"}, "expires_at", "later"),
        ({"expires_at": "2030-01-31T09:00:00Z", "expires_in": 5}, "expires_in", "not both"),
        *(({"expires_in": bad}, "expires_in", "must be") for bad in [0, -1, "60", True, 1e9, 10**400, float("inf")]),
        ({"priority": "secret"}, "priority", "'high', 'normal' or 'low'"),
        ({"if_unsure": "secret"}, "if_unsure", "'resend' or 'hold'"),
        ({"sensitive": "true"}, "sensitive", "boolean"),
    ],
)
def test_a_bad_field_is_named_with_its_cause(fields, field, cause):
    (error,) = refusal({"text": "Hi", **fields})
    assert error.field == field
    assert cause in error.cause


@pytest.mark.parametrize("document", [None, [], "secret", 5])
def test_a_body_must_be_an_object(document):
    assert refusal(document) == [("body", "must be an object")]


def test_a_flood_of_faults_gets_a_short_answer():
    many = {str(number): 0 for number in range(10_000)}
    assert refusal(many) == [("body", "has too many unknown fields")]
    for field, value in {"headers": many, "metadata": many, "to": list(many), "attachments": list(many)}.items():
        assert [error.field for error in refusal({"text": "Hi", field: value})] == [field]
    assert len(refusal({"text": "Hi", "to": ["secret"] * 50})) == 20


def test_the_schemas_examples_are_accepted():
    fields = {name: field["examples"][0] for name, field in SCHEMA["properties"].items() if "examples" in field}
    attachment = {
        name: field["examples"][0] for name, field in SCHEMA["$defs"]["AttachmentRequest"]["properties"].items()
    }
    for document in [*SCHEMA["examples"], {**fields, "attachments": [attachment]}]:
        assert jsonschema_rs.is_valid(SCHEMA, document, validate_formats=True)
        assert request(document).subject == "Your invoice"


@pytest.mark.parametrize(
    "document", [{}, {"text": None}, {"text": "\0"}, {"text": "a", "to": "a"}, {"text": "a", "b": 1}]
)
def test_the_schema_refuses_what_it_can_tell_is_bad(document):
    assert not jsonschema_rs.is_valid(SCHEMA, document)
