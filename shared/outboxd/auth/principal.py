"""Who is calling: an account, one of its clients and, for a browser token, one of that client's users."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Literal, TypedDict

import msgspec

from outboxd.mail.addresses import parse_mailbox
from outboxd.mail.content import Mailbox

# Every batch reads its principals afresh, and their addresses seldom change.
_stored_mailbox = lru_cache(4096)(parse_mailbox)

PriorityName = Literal["high", "normal", "low"]


class StreamRules(TypedDict):
    """What accepting a message needs to know of its stream."""

    priority: PriorityName
    daily_quota: int | None
    unsubscribe: bool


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
    streams: dict[str, StreamRules]  # The account's, by name.
    credential_version: str  # Changes with the account or a stream, so that a write can tell if this copy is stale.
    read_at: datetime
    source: str | None = None  # Set if the caller is an application's table, which has no key.
    oauth_client: str | None = None  # Set if the caller came with an access token.
    send_only: bool = False
    expires_at: datetime | None = None  # Its own or, if that is sooner, that of the key that minted it.
    _ticks_when_read: float = field(default_factory=time.monotonic)

    def now(self) -> datetime:
        """Return the database's time, estimated from when this was read."""
        return self.read_at + timedelta(0, time.monotonic() - self._ticks_when_read)

    def has_expired(self) -> bool:
        """Whether it has expired since this was read."""
        return self.expires_at is not None and self.expires_at <= self.now()

    @cached_property
    def scope(self) -> bytes:
        """The name of its idempotency scope. Notification IDs are hashed from it, so it must never change."""
        return msgspec.json.encode(["v1", self.namespace, self.client, self.user, "messages.create"])

    @cached_property
    def default_sender(self) -> Mailbox:
        return _stored_mailbox(self.sender)

    @cached_property
    def default_recipients(self) -> list[Mailbox]:
        return [_stored_mailbox(address) for address in self.notify]

    @cached_property
    def actor(self) -> str:
        """The name in the audit trail."""
        if self.source:
            return f"source:{self.source}"
        if self.oauth_client:
            return f"oauth-user:{self.credential_id}" if self.user else f"oauth:{self.oauth_client}"
        return f"{'token' if self.user else 'key'}:{self.credential_id}"

    def may_send_as(self, address: str) -> bool:
        address = address.lower()
        allowed = self.allowed_senders
        return address == self.default_sender.address.lower() or address in allowed or address.split("@")[-1] in allowed
