"""Idempotency keys, request fingerprints and notification IDs."""

import hashlib
import re

import msgspec

from outboxd.auth.principal import Principal
from outboxd.errors import InvalidIdempotencyKey

KEY_PATTERN = r"[A-Za-z0-9._~-]{16,128}"
FINGERPRINT_VERSION = b"\x01"

_KEY = re.compile(rf'\s*("?)({KEY_PATTERN})\1\s*')
_canonical = msgspec.json.Encoder(order="sorted").encode


def parse_key(given: object) -> str:
    """Return a valid idempotency key. Double quotes around it, as the IETF draft writes it, are dropped."""
    if given is None:
        raise InvalidIdempotencyKey("An idempotency key is required. Make a random one, and keep it for retries.")
    if not (isinstance(given, str) and (match := _KEY.fullmatch(given))):
        raise InvalidIdempotencyKey(
            "An idempotency key is 16 to 128 of the characters A-Z a-z 0-9 . _ ~ - For any other name, send its "
            "SHA-256 in hex, which outboxd-client makes with key_from_name (Python) or keyFromName (JavaScript)."
        )
    return match[2]


def key_from_name(name: str) -> str:
    """Return the idempotency key for any name. A name that is not a valid key becomes its SHA-256 in hex."""
    return name if re.fullmatch(KEY_PATTERN, name) else hashlib.sha256(name.encode()).hexdigest()


def fingerprint(document: object) -> bytes:
    """Hash a request's JSON. Key order, white space and escapes make no difference."""
    return FINGERPRINT_VERSION + hashlib.sha256(_canonical(document)).digest()


def notification_id(principal: Principal, key: str) -> str:
    """Return a version 8 UUID hashed from scope and key. A retry gets the same one even if its receipt was lost."""
    digits = hashlib.sha256(principal.scope + key.encode()).hexdigest()
    variant = "89ab"[int(digits[16], 16) & 3]  # By hand, because uuid.UUID takes five times as long.
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"
