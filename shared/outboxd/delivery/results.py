"""How an attempt to send can end, and why."""

from enum import StrEnum

from msgspec import Struct


class Result(StrEnum):
    SENT = "sent"
    DEFERRED = "deferred"
    REFUSED = "refused"
    UNAVAILABLE = "unavailable"
    UNKNOWN = "unknown"


class CauseCode(StrEnum):
    """Stored beside each cause. The cause's text is for people, and rules read only this code."""

    PROVIDER = "provider"  # The text is what the provider said of this mail.
    UNAVAILABLE = "unavailable"  # The same, of the connection or our account. API clients are not shown the text.
    RECIPIENT_DEFERRED = "recipient_deferred"  # The provider's 4xx to RCPT.
    NO_SUCH_MAILBOX = "no_such_mailbox"
    BOUNCED = "bounced"
    SOFT_BOUNCE = "soft_bounce"  # The provider gave up, but later mail may arrive.
    COMPLAINT = "complaint"
    UNSUBSCRIBED = "unsubscribed"
    SPLIT_ENVELOPE = "split_envelope"
    NO_CARRIER = "no_carrier"  # No usable provider on its route has the features that it needs.
    LEASE_EXPIRED = "lease_expired"
    CRASHES_WORKERS = "crashes_workers"
    DEDUPE_ENDED = "dedupe_ended"
    GAVE_UP = "gave_up"
    EXPIRED = "expired"
    SUPPRESSED = "suppressed"
    NOT_ALLOWED = "not_allowed"  # The setting allow_recipients stopped it.
    UNREADABLE = "unreadable"
    MANUAL = "manual"  # A sender or an operator cancelled it, resolved it or suppressed the address.


class Blame(StrEnum):
    """Whose fault a failure is, as far as the reply itself proves. It is not stored."""

    MAIL = "mail"  # Too large, a malformed address or a missing mailbox. Only such a refusal fails a mail at once.
    RECIPIENT = "recipient"  # A 4xx to RCPT, such as greylisting or a full mailbox.
    SENDER = "sender"  # A limit, or a wrong setting of ours. It is never held against the mail.
    CONNECTION = "connection"  # We could not connect or log in.
    UNPROVEN = "unproven"  # What happens to other mail must show whose fault it is.


class Hint(StrEnum):
    """What a failure suggests beyond this one attempt. It is not stored."""

    THROTTLED = "throttled"  # Every worker must slow down, for every account.
    MANUAL_REVIEW = "manual_review"  # The result is unknown, and no retry can tell.
    UNREACHABLE = "unreachable"
    BAD_CERTIFICATE = "bad_certificate"
    NO_GREETING = "no_greeting"
    TLS_FAILED = "tls_failed"
    OLD_TLS = "old_tls"
    NO_LOGIN_METHOD = "no_login_method"
    LOGIN_FAILED = "login_failed"


class RecipientOutcome(Struct, frozen=True, gc=False):
    """How one attempt ended for one recipient."""

    result: Result
    reply: str = ""  # The provider's words: one printable line, with no secret. It may name an address.
    cause: str = ""  # The reply without addresses and IDs, so that it can be logged and like faults grouped.
    hint: Hint | None = None
    provider_message_id: str | None = None
    retry_after: float | None = None
    cause_code: CauseCode = CauseCode.PROVIDER
    blame: Blame = Blame.MAIL


# A deduping relay accepted some recipients and rejected others. We send nothing, and retry the accepted ones under
# a key of their own. Had we used the whole mail's key and then crashed, the relay would drop the retry for everyone.
SPLIT_ENVELOPE = RecipientOutcome(
    Result.DEFERRED,
    "The relay turned down other recipients, so this one will be sent without them.",
    "set apart from recipients that the relay turned down",
    cause_code=CauseCode.SPLIT_ENVELOPE,
)
LEASE_EXPIRED = RecipientOutcome(
    Result.UNKNOWN,
    "The worker's lease lapsed before it reported.",
    "the worker's lease lapsed",
    cause_code=CauseCode.LEASE_EXPIRED,
)
