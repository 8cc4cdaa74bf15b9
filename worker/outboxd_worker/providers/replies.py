"""Makes a provider's reply safe to store and show, and reduces it to a cause."""

import re
from collections.abc import Iterable

from outboxd.delivery.results import Blame, CauseCode, Hint, RecipientOutcome, Result
from outboxd.net.errors import CannotConnect, why_no_connection

MAX_REPLY_LENGTH = 500
MAX_CAUSE_LENGTH = 160
QUOTE_REMOVED = "[content]"

CODES = re.compile(r"(?:HTTP )?\d{3}\b(?: [245]\.\d{1,3}\.\d{1,3}\b)?")
ADDRESS = re.compile(r"""<[^<>]*@[^<>]*>|(?:"[^"]*"|[^\s<>@]+)@[^\s<>,;:)]+""")
GMAIL_SESSION = re.compile(r"\S+ - gsmtp$")
# Any word with a digit (a queue ID, an IP address, a count, a time) or with a dot inside (a host, a link).
VARYING = re.compile(r"(?<!\S)(?=\S*(?:\d|\w\.\w))\S+|\b[A-F]{8,}\b")
RUN_OF_GAPS = re.compile(r"\*(?: \*)+")


def one_line(text: str, secrets: Iterable[str] = ()) -> str:
    """Return the text as one short, printable line without the secrets."""
    for secret in secrets:
        text = text.replace(secret, "[secret]")
    if len(text) > MAX_REPLY_LENGTH:
        # Cut between words: half an address would no longer be seen as one.
        text = text[:MAX_REPLY_LENGTH].rsplit(" ", 1)[0]
    if not text.isprintable():
        text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text


def without_addresses(text: str) -> str:
    return ADDRESS.sub("*", text)


def cause_of(reply: str) -> str:
    """Return the reply without what differs from mail to mail, so that like failures can be grouped."""
    codes = found[0] if (found := CODES.match(reply)) else ""
    words = GMAIL_SESSION.sub("", without_addresses(reply[len(codes) :]).replace(QUOTE_REMOVED, "*"))
    return (codes + RUN_OF_GAPS.sub("*", VARYING.sub("*", words)))[:MAX_CAUSE_LENGTH].strip()


def failure(
    result: Result,
    words: str,
    blame: Blame = Blame.UNPROVEN,
    hint: Hint | None = None,
    *,
    secrets: Iterable[str] = (),
    retry_after: float | None = None,
) -> RecipientOutcome:
    reply = one_line(words, secrets)
    code = CauseCode.UNAVAILABLE if result is Result.UNAVAILABLE else CauseCode.PROVIDER
    return RecipientOutcome(result, reply, cause_of(reply), hint, retry_after=retry_after, cause_code=code, blame=blame)


def cannot_compose(error: Exception) -> RecipientOutcome:
    # The error's text may quote the mail, so only its type is kept.
    return failure(Result.REFUSED, f"The mail cannot be composed ({type(error).__name__})", Blame.MAIL)


def cannot_connect(error: BaseException, secrets: Iterable[str] = ()) -> RecipientOutcome:
    error = error if isinstance(error, CannotConnect) else why_no_connection(error)
    return failure(Result.UNAVAILABLE, str(error), Blame.CONNECTION, error.hint, secrets=secrets)
