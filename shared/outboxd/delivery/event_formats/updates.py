"""Builds the update for each thing that a provider can report, in the same words for every provider."""

import re

from outboxd.delivery.bounces import clean_reply, proves_no_mailbox
from outboxd.delivery.model import RecipientState
from outboxd.delivery.provider_events import RecipientUpdate
from outboxd.delivery.results import CauseCode

_STATUS = re.compile(r"\b[45]\.\d{1,3}\.\d{1,3}\b(?!\.\d)")


def sent(address: str) -> RecipientUpdate:
    return RecipientUpdate(address, RecipientState.SENT)


def delivered(address: str) -> RecipientUpdate:
    return RecipientUpdate(address, RecipientState.DELIVERED)


def complained(address: str) -> RecipientUpdate:
    return RecipientUpdate(address, RecipientState.COMPLAINED, CauseCode.COMPLAINT, "complained of spam")


def unsubscribed(address: str) -> RecipientUpdate:
    """The person used the provider's own link. The mail was sent, and its state shows no more than that."""
    return RecipientUpdate(address, RecipientState.SENT, CauseCode.UNSUBSCRIBED)


def bounced(address: str, kind: str, diagnostic: str, *, permanent: bool, no_mailbox: bool = False) -> RecipientUpdate:
    """`kind` is the provider's name for the bounce, and `diagnostic` is what the receiving server said."""
    reply = clean_reply(re.sub(r"(?i)^\s*smtp; *", "", diagnostic))
    status = _STATUS.search(reply)
    labels = " ".join(filter(None, [kind.strip(), status and status[0]])) or "no reason given"
    if permanent and (no_mailbox or proves_no_mailbox(reply)):
        code, cause = CauseCode.NO_SUCH_MAILBOX, "no such mailbox"
    else:
        code, cause = _bounce_code(permanent), "bounced"
    return RecipientUpdate(address, RecipientState.BOUNCED, code, f"{cause}: {labels}", reply)


def dropped(address: str, reason: str, words: str = "", *, permanent: bool) -> RecipientUpdate:
    """The provider took the mail and then did not send it. That says nothing new about the mailbox."""
    cause = f"dropped by the provider: {clean_reply(reason)[:64] or 'no reason given'}"
    return RecipientUpdate(address, RecipientState.BOUNCED, _bounce_code(permanent), cause, clean_reply(words))


def _bounce_code(permanent: bool) -> CauseCode:
    return CauseCode.BOUNCED if permanent else CauseCode.SOFT_BOUNCE
