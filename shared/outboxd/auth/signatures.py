"""Standard Webhooks signatures, for the webhooks that we send and those that Resend sends us."""

import base64
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from outboxd.errors import Unauthorized


def new_secret(entropy: bytes | None = None) -> str:
    return "whsec_" + base64.b64encode(entropy or secrets.token_bytes(32)).decode()


def is_secret(text: str) -> bool:
    return bool(re.fullmatch(r"whsec_([A-Za-z0-9+/]{4}){6,}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", text))


def signed_headers(signing_secrets: Sequence[str], webhook_id: str, body: bytes) -> dict[str, str]:
    """Return a webhook's headers, with a signature for each secret, so that either works during a rotation."""
    now = datetime.now(UTC)
    signatures = " ".join(Webhook(secret).sign(webhook_id, now, body) for secret in signing_secrets)
    return {"webhook-id": webhook_id, "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signatures}


def verify(signing_secrets: Sequence[str], headers: dict[str, str], body: bytes) -> None:
    """Raise Unauthorized unless one of the secrets signed this body within the last five minutes."""
    for secret in signing_secrets:
        try:
            Webhook(secret).verify(body, headers, json_parse=False)
        except WebhookVerificationError as error:
            reason = str(error)
        else:
            return
    raise Unauthorized(f"The signature is not valid for this provider's secret: {reason}.")
