"""Standard Webhooks signatures, for the webhooks that we send and those that Resend sends us."""

import base64
import hmac
import re
import secrets
import time
from collections.abc import Sequence

TOLERANCE_SECONDS = 300


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def is_secret(text: str) -> bool:
    return bool(re.fullmatch(r"whsec_([A-Za-z0-9+/]{4}){6,}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", text))


def signed_headers(signing_secrets: Sequence[str], event_id: str, body: bytes) -> dict[str, str]:
    """A signature under each secret, so that a receiver may hold either while they are rotated."""
    timestamp = str(int(time.time()))
    signatures = " ".join(_sign(secret, event_id, timestamp, body) for secret in signing_secrets)
    return {"webhook-id": event_id, "webhook-timestamp": timestamp, "webhook-signature": signatures}


def is_signed(secret: str, event_id: str, timestamp: str, signatures: str, body: bytes) -> bool:
    expected = _sign(secret, event_id, timestamp, body).encode()
    return any(hmac.compare_digest(expected, signature.encode()) for signature in signatures.split())


def is_fresh(timestamp: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,12}", timestamp)) and abs(time.time() - int(timestamp)) <= TOLERANCE_SECONDS


def _sign(secret: str, event_id: str, timestamp: str, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix("whsec_"))
    return "v1," + base64.b64encode(hmac.digest(key, f"{event_id}.{timestamp}.".encode() + body, "sha256")).decode()
