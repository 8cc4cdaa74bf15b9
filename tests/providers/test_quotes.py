"""What a reply quotes from the mail is removed, and the relay's own words are kept."""

import pytest

from outboxd.mail.content import Attachment
from outboxd_worker.providers.quotes import without_quotes
from outboxd_worker.providers.smtp.classify import Stage, classify_acceptance, classify_refusal
from tests.providers.mails import Mail

LINK = "https://app.example.net/reset?id=k3yXq9&u=7"
FIELDS = {
    "subject": "Biopsy results",
    "text": f"Dear Ann, your code is 482913 or QWZXKP. Your tumour is benign. Please open {LINK} or http://intranet/go/on",
    "html": '<a href="https://docs.example.net/a?b=1&amp;c=tulip">Open</a> 検査の結果は良性でした',
    "headers": {"List-Unsubscribe": "<https://lists.example.net/u/zebra>"},
}


def refusal(reply, **fields):
    return without_quotes([classify_refusal(Stage.DATA, reply)], Mail(**FIELDS | fields).content)[0]


@pytest.mark.parametrize(
    "quote",
    [
        LINK,
        f"<{LINK}>.",
        LINK[:-7],
        "app.example.net",
        "hxxps://app[.]example[.]net/reset",
        "https://filter.test/why?url=https%3A%2F%2Fapp.example.net%2Freset",
        "id=3Dk3yXq9",
        "http://intranet/go/on",
        "https://docs.example.net/a?b=1&c=tulip",
        "https://lists.example.net/u/zebra",
        "otp:482913",
        "QWZXKP",
        "Biopsy results",
        "=?utf-8?q?Biopsy_results?=",
        "tumour is benign",
        "'benign'",
        "結果は良性",
    ],
)
def test_a_quote_leaves_the_reply_and_its_cause(quote):
    outcome = refusal(f"554 5.7.1 Found {quote} in this mail")
    assert (outcome.reply, outcome.cause) == (
        "554 5.7.1 Found [content] in this mail",
        "554 5.7.1 Found * in this mail",
    )


@pytest.mark.parametrize(
    "reply",
    [
        "550 5.1.1 <ann@example.org>: Recipient address rejected: User unknown",
        "451 4.7.1 Please try again in 7 minutes, or see https://support.google.com/mail/?p=Limit",
        "550 5.7.1 The domain example.com is not verified for your account",
    ],
)
def test_the_relays_own_words_and_the_addresses_stay(reply):
    assert refusal(reply, text=f"{FIELDS['text']} ann@example.org https://example.com").reply == reply


@pytest.mark.parametrize(
    "fields", [{"attachments": [Attachment("a.pdf", "application/pdf", "YQ==")]}, {"text": "word " * 100_000}]
)
def test_every_link_goes_if_some_of_the_mail_was_not_searched(fields):
    assert refusal("554 Found https://other.test/x", **fields).reply == "554 Found [content]"


def test_an_acceptance_loses_a_quoted_link_and_an_id_that_was_read_from_it():
    accepted = [classify_acceptance(f"250 Ok, scanned {LINK}".encode(), ())]
    [outcome] = without_quotes(accepted, Mail(**FIELDS).content)
    assert (outcome.reply, outcome.provider_message_id) == ("250 Ok, scanned [content]", None)
