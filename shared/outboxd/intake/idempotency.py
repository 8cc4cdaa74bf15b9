"""Keys, fingerprints and the IDs that follow from them."""

import hashlib
import random
import re
import time

import msgspec

from outboxd.errors import InvalidIdempotencyKey

KEY_PATTERN = r"[A-Za-z0-9._~-]{16,128}"
FINGERPRINT_VERSION = b"\x01"

_KEY = re.compile(rf'\s*("?)({KEY_PATTERN})\1\s*')
_canonical = msgspec.json.Encoder(order="sorted").encode


def parse_key(given: object) -> str:
    """A key in double quotes, as the IETF draft writes it, is the same key as the bare one."""
    if given is None:
        raise InvalidIdempotencyKey("An idempotency key is required. Make a random one, and keep it for retries.")
    if not (isinstance(given, str) and (match := _KEY.fullmatch(given))):
        raise InvalidIdempotencyKey("An idempotency key is 16 to 128 of the characters A-Z a-z 0-9 . _ ~ -")
    return match[2]


def fingerprint(document: object) -> bytes:
    """Over the body as sent, but for key order and the spelling of its JSON."""
    return FINGERPRINT_VERSION + hashlib.sha256(_canonical(document)).digest()


def scope_name(account_namespace: str, client: str, user: str) -> bytes:
    return _canonical(["v1", account_namespace, client, user, "messages.create"])


def notification_id(scope: bytes, key: str) -> str:
    """Derived, not drawn: if a failover loses the receipt, the retry still carries the ID that a provider saw."""
    return _uuid(hashlib.sha256(scope + key.encode()).hexdigest(), version="8")


def new_id() -> str:
    """A version 7 UUID. It sorts by time, so new rows land together in every index. It is no secret."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    return _uuid(f"{milliseconds:012x}{nanoseconds * 4096 // 1_000_000:04x}{random.getrandbits(64):016x}", version="7")


def _uuid(digits: str, version: str) -> str:
    # Through uuid.UUID this takes five times as long, and every request needs three.
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-{version}{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"
