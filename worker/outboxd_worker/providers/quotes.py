"""Removes what a provider's reply quotes from the mail, such as a link, a code or the subject.

A reply is copied to history, causes, webhooks, suppressions, breakers and logs, which all outlive the content. So the
quotes are removed once, before anything is stored. A wrong match only costs a few words of the reply.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from urllib.parse import unquote

from msgspec import structs

from outboxd.delivery.results import Blame, RecipientOutcome, Result
from outboxd.mail.content import Content, envelope
from outboxd.mail.headers import ENCODED_WORD
from outboxd.mail.readable import readable
from outboxd_worker.providers.replies import CODES, QUOTE_REMOVED, cause_of

MAX_SEARCHED = 200_000  # Characters of each body.
MIN_LENGTH = 4  # A shorter quote cannot be told from the reply's own words.
WORDS_IN_A_PHRASE = 3

_TOKEN = re.compile(r"[^\W_]+")
_PLAIN_WORD = re.compile(r"\W*[A-Za-z][a-z]*\W*")
_LINK = re.compile(r"://|\w\.\w+[/?]\w")
_IN_QUOTATION_MARKS = re.compile(r"""(?<!\w)["'`(\[<“‘«]([^"'`()\[\]<>”’»]+)""")
_MAY_QUOTE = re.compile(r"""[/"']""")


def without_quotes(outcomes: Sequence[RecipientOutcome], content: Content) -> Sequence[RecipientOutcome]:
    if not (suspect := {outcome for outcome in outcomes if _may_quote(outcome, content)}):
        return outcomes
    mail = _SearchableMail(readable(content), content.unsubscribe_url)
    cleaned = {outcome: _with_reply(outcome, mail.remove_from(outcome.reply)) for outcome in suspect}
    return [cleaned.get(outcome, outcome) for outcome in outcomes]


def _may_quote(outcome: RecipientOutcome, content: Content) -> bool:
    if outcome.result is Result.SENT:  # Nearly every reply is a plain acceptance, and must cost no search.
        return bool(_MAY_QUOTE.search(outcome.reply) or (content.subject and content.subject in outcome.reply))
    return outcome.blame is not Blame.CONNECTION


def _with_reply(outcome: RecipientOutcome, reply: str) -> RecipientOutcome:
    if reply == outcome.reply:
        return outcome
    # What looked like the provider's ID may have been a part of a link.
    their_id = outcome.provider_message_id if (outcome.provider_message_id or "") in reply else None
    return structs.replace(outcome, reply=reply, cause=outcome.cause and cause_of(reply), provider_message_id=their_id)


def _tokens(text: str) -> list[str]:
    """Return the runs of letters and digits. Only these are compared, because a relay may escape or defang the rest."""
    return _TOKEN.findall(unquote(text).replace("=3D", "=").lower())


class _SearchableMail:
    def __init__(self, content: Content, unsubscribe_url: str | None) -> None:
        people = [content.sender, *content.to, *content.cc, *content.bcc, *content.reply_to]
        titles = [content.subject, *(file.filename for file in content.attachments), *(one.name for one in people)]
        bodies = [content.text or "", content.html or ""]
        parts = [*titles, *content.headers.values(), unsubscribe_url or "", *(body[:MAX_SEARCHED] for body in bodies)]
        self._text = f" {' '.join(_tokens(' '.join(parts)))} "
        self._subject = _tokens(content.subject)
        self._is_whole = not content.attachments and max(map(len, bodies)) <= MAX_SEARCHED
        # History keeps the addresses anyway, and a reply is of little use without them.
        addresses = [content.sender.address, content.envelope_sender, *envelope(content)]
        self._kept = [_tokens(part) for address in addresses for part in (address, address.rpartition("@")[2])]

    def remove_from(self, reply: str) -> str:
        codes = found[0] if (found := CODES.match(reply)) else ""
        words = reply[len(codes) :].split(" ")
        tokens = [_tokens(word) for word in words]
        quoted = {index for index, word in enumerate(words) if self._is_quote(word, tokens[index])}
        quoted.update(self._phrases(reply, tokens))
        quoted = {index for index in quoted if tokens[index] not in self._kept}
        runs = groupby(enumerate(words), lambda entry: entry[0] in quoted)
        return codes + " ".join(QUOTE_REMOVED if hide else " ".join(word for _, word in run) for hide, run in runs)

    def _is_quote(self, word: str, tokens: list[str]) -> bool:
        """Return whether this word is a quote by itself. An ordinary word never is, and the relay's own link is not."""
        if ENCODED_WORD.search(word) or (not self._is_whole and _LINK.search(word)):
            return True
        if _PLAIN_WORD.fullmatch(word):
            return False
        # The relay may have cut a code short, or joined it to a label of its own.
        codes = [token for token in tokens if len(token) >= MIN_LENGTH and not token.isalpha()]
        if self._has(tokens, end="") or any(self._has([code], end="") for code in codes):
            return True
        # Some scripts put no spaces between words.
        return any(len(token) >= MIN_LENGTH and not token.isascii() and token in self._text for token in tokens)

    def _phrases(self, reply: str, tokens: list[list[str]]) -> Iterator[int]:
        """Yield the index of each word that is in the subject, in a few words of the mail, or in a marked quotation."""
        flat = [token for of_word in tokens for token in of_word]
        word_of = [index for index, of_word in enumerate(tokens) for _ in of_word]
        windows = [flat[start : start + WORDS_IN_A_PHRASE] for start in range(len(flat) - WORDS_IN_A_PHRASE + 1)]
        for phrase in filter(self._has, [self._subject, *map(_tokens, _IN_QUOTATION_MARKS.findall(reply)), *windows]):
            for start in range(len(flat)):
                if flat[start : start + len(phrase)] == phrase:
                    yield from range(word_of[start], word_of[start + len(phrase) - 1] + 1)

    def _has(self, tokens: list[str], end: str = " ") -> bool:
        phrase = " ".join(tokens)
        return len(phrase) >= MIN_LENGTH and f" {phrase}{end}" in self._text
