"""Verifies and makes webhook signatures, as Standard Webhooks specifies."""

import base64
import hmac
import json
import re
import time
import uuid
from collections.abc import Iterable
from typing import Any, Protocol


class InvalidWebhook(Exception):
    """The request failed verification. Answer 400 and do nothing else."""


class Headers(Protocol):
    """A dict, or any web framework's header object."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def verify(secret: str, headers: Headers, body: bytes | str, *, tolerance: float = 300) -> Any:
    """Return the event if `secret` signed this body within `tolerance` seconds of now, or raise InvalidWebhook.

    Pass the body as received: JSON that was parsed and written again has other bytes.
    """
    key = _decode_secret(secret)
    found = {name.lower(): value.strip() for name, value in headers.items()}
    try:
        event_id, timestamp, signatures = (found[f"webhook-{name}"] for name in ("id", "timestamp", "signature"))
    except KeyError as error:
        raise InvalidWebhook(f"The header {error} is missing.") from None
    if not (event_id + signatures).isascii() or not re.fullmatch(r"[0-9]{1,12}", timestamp):
        raise InvalidWebhook("A webhook header is malformed.")
    if abs(time.time() - int(timestamp)) > tolerance:
        raise InvalidWebhook(f"The timestamp is more than {tolerance:g} seconds from this machine's clock.")

    expected = _signature(key, event_id, timestamp, body)
    if not any(hmac.compare_digest(expected, signature) for signature in signatures.split()):
        raise InvalidWebhook("No signature matches. Check the secret, and pass the body exactly as received.")
    return json.loads(body)


def sign(
    secret: str, body: bytes | str, *, event_id: str | None = None, timestamp: float | None = None
) -> dict[str, str]:
    """Return the headers that outboxd would send with this body, to test a receiver. `timestamp` is Unix time."""
    event_id = event_id or str(uuid.uuid4())
    seconds = str(int(time.time() if timestamp is None else timestamp))
    signature = _signature(_decode_secret(secret), event_id, seconds, body)
    return {"webhook-id": event_id, "webhook-timestamp": seconds, "webhook-signature": signature}


def _signature(key: bytes, event_id: str, timestamp: str, body: bytes | str) -> str:
    signed = f"{event_id}.{timestamp}.".encode() + (body.encode() if isinstance(body, str) else body)
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()


def _decode_secret(secret: str) -> bytes:
    encoded = secret.strip().removeprefix("whsec_").rstrip("=")
    if not re.fullmatch(r"[A-Za-z0-9+/]+", encoded):
        raise ValueError("The webhook secret must be whsec_ followed by base64.")
    return base64.b64decode(encoded + "==")
