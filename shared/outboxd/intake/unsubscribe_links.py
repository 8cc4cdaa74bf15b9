"""Gives a new message its one-click unsubscribe link (RFC 8058)."""

from outboxd.auth import unsubscribe_tokens
from outboxd.auth.unsubscribe_tokens import Subscription
from outboxd.errors import Unavailable, invalid
from outboxd.intake.model import Submission

SET_PUBLIC_URL = (
    "Set public_url for `outboxd api` and `outboxd smtp`, to the https:// address at which people reach the API."
)


def link_for(submission: Submission, stream: str, addresses: list[str], public_url: str | None) -> str:
    if len(addresses) > 1:
        cause = f"the stream {stream} adds an unsubscribe link, so its mail must have one recipient in to, cc and bcc"
        raise invalid("to", f"{cause} together. Send a message to each")
    if not public_url:  # The fault is the operator's, so callers keep the mail and try again.
        raise Unavailable(f"The stream {stream} adds an unsubscribe link, which needs a setting. {SET_PUBLIC_URL}")
    principal = submission.principal
    subscription = Subscription(principal.account_id, stream, addresses[0], submission.message_id)
    return f"{public_url}{unsubscribe_tokens.PATH}/{unsubscribe_tokens.seal(subscription, principal.namespace)}"
