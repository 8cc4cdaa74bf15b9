"""Classifies a relay's replies. Every reply that ends an attempt comes through here.

Known wording only speeds up a decision. A reply that matches nothing is `UNPROVEN`, and is judged by what happens to
other mail.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto

from msgspec import structs

from outboxd.delivery.bounces import proves_no_mailbox
from outboxd.delivery.results import Blame, CauseCode, Hint, RecipientOutcome, Result
from outboxd_worker.providers.replies import failure, one_line, without_addresses


class Stage(Enum):
    SESSION = auto()  # Greeting, EHLO, STARTTLS and AUTH.
    MAIL = auto()
    RCPT = auto()
    DATA = auto()  # The command, the body and the dot.


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# Limits on our whole account. Kept narrow: a limit on one sender or one mailbox must not stop everyone's mail.
THROTTLING = _any_of(
    r"throttling failure|maximum sending rate exceeded|daily message quota exceeded",  # Amazon SES
    r"^432 4\.3\.2|SubmissionQuotaExceeded|submission rate for this client",  # Microsoft 365
    r"daily (user |smtp )?(sending|relay) (limit|quota) exceeded|too many login attempts",  # Gmail
    r"maximum credits exceeded",  # SendGrid
    r"too much mail from",  # Postfix
    r"^421 .*(too many (concurrent |smtp )*connections|rate limit|limit exceeded)",
    r"too many requests",  # Resend says it with 550.
)
OUR_SESSION = _any_of(r"^(421|530|534|535|538)\b", r"^454 .*temporary (authentication|service) failure")
# A relay that checks addresses downstream quotes the other server, whose troubles are not the relay's.
ABOUT_THE_MAILBOX = _any_of(r"recipient (address )?rejected", r"^\d{3} [45]\.2\.[12]\b")
ABOUT_US = _any_of(
    r"^\d{3} 5\.(1\.[78]|7\.(8|2[0-7]|57|60|64))\b",
    r"^\d{3} 5\.7\.1 .*access denied",  # Postfix, to a client that has not logged in.
    r"\bsender\b|\bfrom address|\bmail from\b|client host|\bhelo\b|\behlo\b|\bspf\b|authenticat",
    r"relay(ing)? (access )?(is )?(denied|not (permitted|allowed)|prohibited)|(unable|not permitted) to relay|no relay",
    r"\b(daily|hourly|monthly|sending|rate) (\w+ ){0,2}(limit|quota)|sending paused",
)
ABOUT_THE_MAIL = _any_of(
    r"^\d{3} 5\.(3\.4|2\.3)\b|\b(message|mail) (is |size )?too (big|large|long)|\bsize (limit|exceeds)",
    r"(illegal|restricted) characters in|(invalid|missing) `to` field",
)
TOO_MANY_RECIPIENTS = _any_of(r"^552 [45]\.5\.3\b", r"^5.*too many recipients")
LINE_PREFIX = re.compile(r"\n\d{3}[ -]?(?:[245]\.\d{1,3}\.\d{1,3} )?")
MESSAGE_ID = re.compile(
    r"(?:queued as |\bid=|^250 Ok (?=[0-9a-f-]{20,}$)|^250 2\.0\.0 OK <|^250 (?=[0-9a-f-]{36}$))([^\s<>,;]+)"
    r"|(?<!\S)(\S++) (?:- gsmtp$|Message accepted for delivery)"
)


def reply_text(reply: bytes) -> str:
    """Return a reply as one line, with its codes only at the start."""
    text = reply.decode(errors="replace").rstrip()
    if "\n" in text:
        text = LINE_PREFIX.sub(" ", f"{text[:3]} {text[4:]}".replace("\r", ""))
    return text


def classify_acceptance(reply: bytes, secrets: Iterable[str]) -> RecipientOutcome:
    text = one_line(reply_text(reply), secrets)
    found = MESSAGE_ID.search(text)
    return RecipientOutcome(Result.SENT, text, provider_message_id=found and (found[1] or found[2]))


def classify_refusal(stage: Stage, text: str, secrets: Iterable[str] = ()) -> RecipientOutcome:
    # Strip addresses first, so that a crafted address cannot match these patterns.
    words = without_addresses(one_line(text))
    result, blame, hint = _meaning_of(stage, words)
    outcome = failure(result, text, blame, hint, secrets=secrets)
    if blame is Blame.RECIPIENT:
        return structs.replace(outcome, cause_code=CauseCode.RECIPIENT_DEFERRED)
    if stage is Stage.RCPT and result is Result.REFUSED and blame is Blame.UNPROVEN and proves_no_mailbox(words):
        return structs.replace(outcome, cause_code=CauseCode.NO_SUCH_MAILBOX, blame=Blame.MAIL)
    return outcome


def _meaning_of(stage: Stage, text: str) -> tuple[Result, Blame, Hint | None]:
    if stage is Stage.SESSION:
        return Result.UNAVAILABLE, Blame.CONNECTION, Hint.THROTTLED if THROTTLING.search(text) else None
    if not (stage is Stage.RCPT and ABOUT_THE_MAILBOX.search(text)):
        if THROTTLING.search(text):
            return Result.UNAVAILABLE, Blame.SENDER, Hint.THROTTLED
        if OUR_SESSION.search(text):
            return Result.UNAVAILABLE, Blame.UNPROVEN, None
    # RFC 5321, 4.5.3.1.10: after too many recipients, the rest go in a later transaction.
    if text.startswith("4") or (stage is Stage.RCPT and TOO_MANY_RECIPIENTS.search(text)):
        return Result.DEFERRED, Blame.RECIPIENT if stage is Stage.RCPT else Blame.UNPROVEN, None
    if ABOUT_US.search(text):
        return Result.REFUSED, Blame.SENDER, None
    return Result.REFUSED, Blame.MAIL if ABOUT_THE_MAIL.search(text) else Blame.UNPROVEN, None
