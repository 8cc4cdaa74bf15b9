"""Who is calling: an account, one of its clients and, for a browser token, one of that client's users."""

import hashlib
import secrets
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from outboxd.intake import idempotency
from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.content import Mailbox

# Every batch reads its callers afresh, and their addresses seldom change.
_stored_mailbox = lru_cache(4096)(parse_mailbox)


@dataclass(frozen=True)
class Principal:
    credential_id: str
    secret_hash: bytes
    valid: bool  # Neither revoked nor expired, and nor is the key that minted it.
    scope_id: int
    client: str
    user: str
    reply_to: str | None
    account_id: int
    account: str
    namespace: str
    sender: str
    allowed_senders: list[str]
    notify: list[str]
    cors_origins: list[str]
    daily_quota: int | None
    credential_version: (
        str  # Names the credential and this version of its account, so that a write can tell if it is stale.
    )
    read_at: datetime
    _ticks_when_read: float = field(default_factory=time.monotonic)

    def now(self) -> datetime:
        """The database's clock, carried forward from when this was read."""
        return self.read_at + timedelta(0, time.monotonic() - self._ticks_when_read)

    @cached_property
    def scope(self) -> bytes:
        return idempotency.scope_name(self.namespace, self.client, self.user)

    @cached_property
    def default_sender(self) -> Mailbox:
        return _stored_mailbox(self.sender)

    @cached_property
    def default_recipients(self) -> list[Mailbox]:
        return [_stored_mailbox(address) for address in self.notify]

    @cached_property
    def actor(self) -> str:
        """The name in the audit trail."""
        return f"{'token' if self.user else 'key'}:{self.credential_id}"

    def may_send_as(self, address: str) -> bool:
        address = address.lower()
        allowed = self.allowed_senders
        return address == self.default_sender.address.lower() or address in allowed or address.split("@")[-1] in allowed


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_urlsafe(32)}"


def hash_secret(secret: str) -> bytes:
    """Secrets are 256 random bits, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(secret.encode()).digest()
