"""Checks the signatures on SendGrid's and Mailgun's events."""

import base64
import contextlib
import hashlib
import hmac
import re
import time
from collections.abc import Sequence

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key

from outboxd.errors import Unauthorized

# A retry keeps the first signature. SendGrid retries for 24 hours, and Mailgun for 8.
MAX_AGE_SECONDS = 2 * 86_400

_WRONG = "The signature is not valid for this provider's secret."


def sendgrid_key(text: str) -> ec.EllipticCurvePublicKey:
    """Read a verification key as SendGrid shows it, or as PEM. Raise ValueError if it is neither."""
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        key = load_der_public_key(base64.b64decode(re.sub(r"-----[A-Z ]+-----", "", text)))
        if isinstance(key, ec.EllipticCurvePublicKey):
            return key
    raise ValueError("the secret must be the verification key of SendGrid's signed event webhook")


def verify_sendgrid(keys: Sequence[str], timestamp: str, signature: str, body: bytes) -> None:
    for key in keys:
        with contextlib.suppress(InvalidSignature, ValueError):
            sendgrid_key(key).verify(base64.b64decode(signature), timestamp.encode() + body, ec.ECDSA(SHA256()))
            return _require_recent(timestamp)
    raise Unauthorized(_WRONG)


def verify_mailgun(secrets: Sequence[str], timestamp: str, token: str, signature: str) -> None:
    """This signature does not cover the event, so the caller must also refuse one that came with another event."""
    for secret in secrets:
        expected = hmac.new(secret.encode(), (timestamp + token).encode(), hashlib.sha256).hexdigest()
        if hmac.compare_digest(expected.encode(), signature.encode()):
            return _require_recent(timestamp)
    raise Unauthorized(_WRONG)


def _require_recent(timestamp: str) -> None:
    if not (re.fullmatch(r"[0-9]{1,12}", timestamp) and abs(time.time() - int(timestamp)) <= MAX_AGE_SECONDS):
        raise Unauthorized("The signature's timestamp is more than two days from this server's clock.")
