"""How an attempt to send can end."""

from enum import StrEnum

from msgspec import Struct


class Result(StrEnum):
    SENT = "sent"
    DEFERRED = "deferred"
    REFUSED = "refused"
    UNAVAILABLE = "unavailable"
    UNKNOWN = "unknown"


class Hint(StrEnum):
    """What a result says beyond this one attempt."""

    NO_SUCH_MAILBOX = "no_such_mailbox"  # Refused, with proof: suppress the address.
    NOT_ABOUT_RECIPIENT = "not_about_recipient"  # Refused: a run of these points to a wrong setting.
    THROTTLED = "throttled"  # Unavailable to every worker, not only to this one.
    MANUAL_REVIEW = "needs_a_person"  # Unknown, and no retry can settle it.


class RecipientOutcome(Struct, frozen=True, gc=False):
    """How one attempt ended for one recipient."""

    result: Result
    reply: str = ""  # The provider's words: one printable line, with no secret. It may name an address.
    cause: str = ""  # The reply with addresses and IDs taken out: alike for like faults, and fit for logs.
    hint: Hint | None = None
    provider_message_id: str | None = None
    retry_after: float | None = None


# A dedupe key must stand for its whole envelope. Had it been spent on some recipients by a worker that then died,
# the relay would drop the retry and answer "sent" for the others too. So these go next, under a key of their own.
SPLIT_ENVELOPE = RecipientOutcome(
    Result.DEFERRED,
    "The relay turned down other recipients, so this one will be sent without them.",
    "set apart from recipients that the relay turned down",
)
