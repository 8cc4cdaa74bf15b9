"""The link's token, the setting that it starts with, and the headers that carry it."""

import base64
import email
import itertools
import json

import pytest
from msgspec import structs

from outboxd.auth.unsubscribe_tokens import PATH, Subscription, seal, unseal
from outboxd.config.settings import check_settings
from outboxd.config.urls import MAX_PUBLIC_URL
from outboxd.errors import BadSettings
from outboxd.mail.composer import compose
from outboxd.mail.headers import MAX_LINE
from outboxd.mail.raw import parse_raw
from outboxd_worker.providers.quotes import without_quotes
from outboxd_worker.providers.resend.payload import payload
from outboxd_worker.providers.smtp.classify import Stage, classify_refusal
from tests.providers.mails import Mail

NAMESPACE = "7a0c6f0e-51b7-4f0b-9d58-0d6a3f1c2e44"
ADA = Subscription(7, "digest", "Ada@example.org", "01a2f3c4-5d6e-7f80-9a1b-2c3d4e5f6a7b")
TOKEN = "AQAAAAdKLVHsVpr5y97GnZ-1Ry2p5KhLPVGO-XFwixVzENtdj55Hh9eG-ivO4FSsIidg5ebp2eTQgCRNjrh7-X62Eg8EQ7uy"
LINK = f"https://example.com{PATH}/{TOKEN}"


def test_a_link_that_was_once_sent_keeps_its_meaning():
    assert unseal(TOKEN, NAMESPACE) == ADA


@pytest.mark.parametrize("address", ["a@b", '"a b "@example.org', "δοκιμή@example.org", "a" * 242 + "@example.org"])
@pytest.mark.parametrize("stream", ["a", "s" * 64])
def test_any_address_fits_in_one_header_line_and_is_not_readable(address, stream):
    subscription = ADA._replace(stream=stream, address=address)
    token = seal(subscription, NAMESPACE)
    assert unseal(token, NAMESPACE) == subscription
    assert address.encode() not in base64.urlsafe_b64decode(token)
    assert len(f"List-Unsubscribe: <{PATH}/{token}>") + MAX_PUBLIC_URL <= MAX_LINE


def test_no_changed_token_is_taken():
    edits = itertools.product(range(len(TOKEN) + 1), ["", *"AB-_+=é\n", "A" * 32], [0, 1, 32])
    changed = {TOKEN[:place] + inserted + TOKEN[place + removed :] for place, inserted, removed in edits}
    assert [token for token in changed if unseal(token, NAMESPACE)] == [TOKEN]


def test_another_accounts_key_opens_nothing():
    assert unseal(TOKEN, NAMESPACE.replace("7", "8")) is None


def public_url(given):
    return check_settings({"database_url": "postgres://", "public_url": given}).public_url


def test_the_public_url_is_read_as_people_write_it():
    assert public_url(" https://Mail.Example.com/ ") == "https://mail.example.com"
    assert public_url("https://bücher.example:8443/é>/") == "https://xn--bcher-kva.example:8443/%C3%A9%3E"
    assert public_url("http://localhost:8000") == "http://localhost:8000"


@pytest.mark.parametrize(
    "given", ["example.com", "http://example.com", "https://a.io/?a=1", "https://u:p@a.io", "https://a.io/" + "a" * 400]
)
def test_a_public_url_that_cannot_start_a_link_is_refused(given):
    with pytest.raises(BadSettings, match="public_url: must"):
        public_url(given)


def test_our_headers_replace_the_callers_and_the_providers():
    theirs = {"list-unsubscribe": "<mailto:leave@example.com>", "LIST-UNSUBSCRIBE-POST": "no"}
    ours = [("List-Unsubscribe", f"<{LINK}>"), ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click")]
    raw = parse_raw(b"List-Unsubscribe: <https://a.io/1>,\n <mailto:a@a.io>\nlist-unsubscribe : <x>\n\nHi\n").stored()
    for provider_headers in ({}, theirs):
        for fields in ({}, {"headers": theirs}, {"raw": raw}):
            mail = Mail(unsubscribe_url=LINK, **fields)
            forms = [email.message_from_bytes(compose(mail.content, "n", provider_headers))]
            forms += [] if "raw" in fields else [json.loads(payload(mail, provider_headers))["headers"]]
            for headers in forms:
                assert sorted(one for one in headers.items() if one[0].lower().startswith("list-")) == ours
    without_link = structs.replace(Mail(headers=theirs).content, unsubscribe_url=None)
    assert b"<mailto:leave@example.com>" in compose(without_link, "n")


def test_a_reply_that_quotes_the_link_is_stored_without_it():
    refusal = classify_refusal(Stage.DATA, f"554 5.7.1 Listed URL <{LINK}>")
    [stored] = without_quotes([refusal], Mail(unsubscribe_url=LINK).content)
    assert stored.reply == "554 5.7.1 Listed URL [content]"
