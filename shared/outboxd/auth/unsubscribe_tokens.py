"""The token in an unsubscribe link. It carries its own meaning, encrypted, so it needs no row and never expires.

The key comes from the account's namespace, a random value that is never shown. Links stay in mailboxes for years,
so every later release must read this format.
"""

import base64
import contextlib
import hashlib
import re
import struct
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

PATH = "/unsubscribe"

_VERSION = 1
_HEAD = struct.Struct("!Bi")  # The version and the account's ID.
# The text is padded to whole blocks, which hides the address's length. The token then has no spare bits in base64.
_BLOCK, _FIXED = 24, _HEAD.size + 16
_TOKEN = re.compile(r"(?:[A-Za-z0-9_-]{32}){2,16}")


class Subscription(NamedTuple):
    """One address in one stream, and the mail that offered to end it."""

    account_id: int
    stream: str
    address: str
    message_id: str


def seal(subscription: Subscription, namespace: str) -> str:
    account_id, stream, address, message_id = subscription
    head = _HEAD.pack(_VERSION, account_id)
    text = bytes.fromhex(message_id.replace("-", "")) + f"{stream} {address}".encode()
    text += b" " * (-(_FIXED + len(text)) % _BLOCK)
    return base64.urlsafe_b64encode(head + _cipher(namespace).encrypt(text, [head])).decode()


def account_of(token: str) -> int | None:
    """Return the account that a token claims to be from, or None if it is not shaped like a token."""
    if not _TOKEN.fullmatch(token):
        return None
    version, account_id = _HEAD.unpack_from(base64.urlsafe_b64decode(token))
    return account_id if version == _VERSION else None


def unseal(token: str, namespace: str) -> Subscription | None:
    """Return what a token means, or None if the account with this namespace did not make it."""
    if (account_id := account_of(token)) is None:
        return None
    data = base64.urlsafe_b64decode(token)
    with contextlib.suppress(InvalidTag):
        text = _cipher(namespace).decrypt(data[_HEAD.size :], [data[: _HEAD.size]])
        stream, _, address = text[16:].decode().rstrip(" ").partition(" ")
        return Subscription(account_id, stream, address, str(UUID(bytes=text[:16])))
    return None


@lru_cache(maxsize=4096)
def _cipher(namespace: str) -> AESSIV:
    return AESSIV(hashlib.sha512(f"unsubscribe {namespace}".encode()).digest())
