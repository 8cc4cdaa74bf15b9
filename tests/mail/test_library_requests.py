"""Requests as JSON and mail libraries write them give the same mail as clean ones."""

from base64 import b64encode, urlsafe_b64encode
from copy import deepcopy
from email.header import Header
from email.utils import formataddr

import pytest

from outboxd.mail.content import Mailbox
from outboxd.mail.request import MessageRequest
from outboxd.mail.validation import validate
from tests.mail.reading import content, file, mail, mailboxes, parse

LONG_NAME = "Александр Сергеевич Пушкин, поэт и прозаик"
BYTES = b"\xfb\xff\xfe\x00"
PDF = file("a.pdf", BYTES)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (formataddr(("Zoë Müller", "z@example.org")), "Zoë Müller"),
        (formataddr(("Müller, Zoë", "z@example.org"), "iso-8859-1"), "Müller, Zoë"),
        (formataddr(("山田 太郎", "z@example.org"), "iso-2022-jp"), "山田 太郎"),
        (f"{Header(LONG_NAME, 'utf-8').encode()} <z@example.org>", LONG_NAME),
        ("Dr. =?UTF-8?B?Wm/Dqw==?=\r\n =?UTF-8?Q?_M=C3=BCller?= (HR) <z@example.org>", "Dr. Zoë Müller (HR)"),
        ("=?UTF-8?Q?Zo=C3=AB?=\r\n <z@example.org>", "Zoë"),
        ('"=?utf-8?Q?Zo=C3=AB?=" <z@example.org>', "Zoë"),
        ("=?utf-8?q?Zo=C3?= =?utf-8?q?=AB?= <z@example.org>", "Zoë"),
        ("z@example.org (=?utf-8?q?Zo=C3=AB?=)", "Zoë"),
        ("=?utf-8?q?a=40x.io=2C_=3Cb=40x.io=3E?= <z@example.org>", "a@x.io, <b@x.io>"),
        *(
            (f"{word} <z@example.org>", word)
            for word in ["=?utf-8?q?a=0D=0ABcc=3A_b?=", "=?nonesuch?q?a?=", "=?utf-8?q?=FF?=", "=?utf-8?b?Y?="]
        ),
    ],
)
def test_an_encoded_name_is_decoded_unless_it_is_not_one_line_of_text(written, name):
    raw = mail({"text": "Hi", "from": written, "to": written, "cc": [written], "reply_to": written})
    for header in ("From", "To", "Cc", "Reply-To"):
        assert mailboxes(raw, header) == [Mailbox("z@example.org", name)]


def test_an_encoded_subject_stays_literal_text():
    assert parse(mail({"text": "Hi", "subject": "=?utf-8?q?Zo=C3=AB?="}))["Subject"] == "=?utf-8?q?Zo=C3=AB?="


GO_ZERO_VALUES = {
    **dict.fromkeys(["from", "return_path", "cc", "reply_to", "html", "priority", "if_unsure", "expires_at"], ""),
    "send_at": "0001-01-01T00:00:00Z",
    "bcc": [""],
}


@pytest.mark.parametrize(
    ("written", "clean"),
    [
        ({"headers": [], "metadata": []}, {}),
        ({"to": {}, "attachments": {}}, {}),
        ({"to": {"0": "a@x.test", "2": "b@x.test"}}, {"to": ["a@x.test", "b@x.test"]}),
        ({"attachments": {"1": PDF}}, {"attachments": [PDF]}),
        (GO_ZERO_VALUES, {}),
        ({"expires_at": "0001-01-01T00:00:00"}, {}),
        ({"priority": "HIGH", "if_unsure": "Hold"}, {"priority": "high", "if_unsure": "hold"}),
        (
            {"metadata": {"a": 1042, "b": True, "c": 1.5, "d": None}},
            {"metadata": {"a": "1042", "b": "true", "c": "1.5"}},
        ),
        ({"headers": {"X-Priority": 1, "X-A": ["a"], "X-B": None}}, {"headers": {"X-Priority": "1", "X-A": "a"}}),
        ({"headers": {"Message-Id": "1@x.test"}}, {"headers": {"Message-ID": "<1@x.test>"}}),
        ({"headers": {"Message-ID": "", "In-Reply-To": "1@x.test"}}, {"headers": {"In-Reply-To": "<1@x.test>"}}),
        *(
            ({"headers": {"References": ids}}, {"headers": {"References": "<1@x.test> <2@x.test>"}})
            for ids in (["1@x.test", "<2@x.test>"], "<1@x.test>\r\n\t<2@x.test>")
        ),
        *(
            ({"send_at": time}, {"send_at": "2030-01-31T09:00:00Z"})
            for time in [
                "2030-01-31T09:00Z",
                "2030-01-31T10:00+01:00[Europe/Paris]",
                "2030-01-31T10:00:00.0000000+01:00",
                "2030-01-31 10:00:00 +0100",
                "2030-01-31 09:00:00 UTC",
                "2030-01-31 10:00:00+01",
            ]
        ),
        *(
            ({"attachments": [PDF | fields]}, {"attachments": [PDF]})
            for fields in [
                {"content_type": "", "content_id": ""},
                {"content_type": 'application/pdf; name="=?utf-8?B?YS5wZGY=?="'},
                {"content_type": "application/pdf; name*=utf-8''r%C3%A9sum%C3%A9.pdf"},
                {"filename": "=?UTF-8?Q?a.pdf?="},
                {"content": f"data:application/pdf;base64,{b64encode(BYTES).decode()}"},
                {"content": urlsafe_b64encode(BYTES).decode()},
                {"content": urlsafe_b64encode(BYTES).decode().rstrip("=")},
            ]
        ),
    ],
)
def test_another_spelling_means_the_same_and_leaves_the_document_as_it_was_posted(written, clean):
    document = {"text": "Hi", **written}
    posted = deepcopy(document)
    request, expected = validate(MessageRequest, document), validate(MessageRequest, {"text": "Hi", **clean})
    assert document == posted
    assert content(document) == content({"text": "Hi", **clean})
    for field in ("priority", "if_unsure", "metadata", "send_at", "expires_at"):
        assert getattr(request, field) == getattr(expected, field)
