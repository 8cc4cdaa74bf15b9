"""Recognising one person in text, and replacing them."""

import json

import pytest

from outboxd.mail import erased
from outboxd.mail.content import Mailbox
from outboxd.mail.person import Person
from outboxd.mail.redaction import Redaction

BOB = Person.parse("Bob Stone <bob@x.com>")


@pytest.mark.parametrize(
    "given", ["bob@x.com", " BOB@X.COM\n", "Bob <bob@x.com>", "<bob@x.com>,", "MAILTO:bob@x.com", "bob@x.com (Bob)"]
)
def test_an_address_may_be_pasted_in_any_form(given):
    assert Person.parse(given).has_address("Bob@x.com")


@pytest.mark.parametrize(
    "text",
    [
        "550 <BOB@X.com>: unknown",
        "Write to bob@x.com.",
        "--recipient 'bob@x.com'",
        "https://shop.test/?email=bob@x.com&a=1",
        "https://shop.test/?to=%3Cbob%40x.com%3E",
        "rfc822;bob@x.com",
        "请联系bob@x.com谢谢",
    ],
)
def test_the_address_is_found_in_text(text):
    assert BOB.is_in(text)
    assert "bob" not in BOB.without_address(text, "").lower()


@pytest.mark.parametrize(
    "other",
    [
        *(f"{start}bob@x.com" for start in ("jim", "jim.", "jim+", "jim-", "jim_", "o'", "é", "2")),
        *(f"bob@x.com{end}" for end in (".au", "pany", "-shop.org")),
        "bob@sub.x.com",
        "bob@xxcom",
    ],
)
def test_another_address_is_left_alone(other):
    assert Redaction(BOB, "", True).of("reply", text := json.dumps(f"550 <{other}> unknown")) == text


def test_an_address_that_could_be_part_of_a_link_is_left_alone_once_it_is_known():
    assert not BOB.known_from([Mailbox("jim=bob@x.com")]).is_in("<jim=bob@x.com>")


@pytest.mark.parametrize("given", ["jörg@münchen.de", "JÖRG@MÜNCHEN.DE", "Jörg@xn--mnchen-3ya.de"])
def test_a_unicode_address_matches_in_each_spelling(given):
    assert all(map(Person.parse(given).is_in, ["JÖRG@München.de", "jörg@XN--MNCHEN-3YA.DE", "jo\u0308rg@münchen.de"]))


@pytest.mark.parametrize("name", ["Sent", "state", "No Such Mailbox", "2027", "Example", "erased"])
def test_no_name_can_damage_stored_codes_or_other_addresses(name):
    stored = {"state": "sent", "cause_code": "no_such_mailbox", "at": "2027-01-04", "address": "sent@example.org"}
    redaction = Redaction(Person.parse(f'"{name}" <bob@x.com>'), "", True)

    once = redaction.of("recipients", json.dumps(stored | {"cause": f"550 {name} sent@example.org"}))

    assert json.loads(once) == stored | {"cause": f"550 {erased.NAME} sent@example.org"}
    assert redaction.of("recipients", once) == once
