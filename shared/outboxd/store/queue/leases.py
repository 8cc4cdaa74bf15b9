"""Locks, starts and renews the leases on claimed outbox rows."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, text

from outboxd.delivery.model import ProviderInfo
from outboxd.store.db import to_array
from outboxd.store.queue.claims import Claim


class Locked(NamedTuple):
    claims: set[Claim]
    paced_by: dict[str, int]  # The run whose rate a message must keep to, for those that have one.
    # Read in the same statement, because each round trip holds up the mail that waits to be started.
    now: datetime
    has_breakers: bool


# `overtaken` marks a row that someone else modified during its lease.
_HELD = """
    SELECT message_id, claim_token, overtaken, paced_by FROM outbox
    WHERE message_id = ANY(CAST(:ids AS uuid[])) AND claim_token = ANY(CAST(:tokens AS uuid[]))
    ORDER BY message_id FOR UPDATE
"""

_LOCK_HELD = text(f"""
    SELECT now(), EXISTS (SELECT FROM breakers), CAST(coalesce(json_agg(ARRAY[message_id, claim_token]), '[]') AS text),
        json_object_agg(message_id, paced_by) FILTER (WHERE paced_by IS NOT NULL)
    FROM ({_HELD}) held WHERE NOT overtaken
""")
_decode_claims = msgspec.json.Decoder(set[Claim]).decode

_RENEW = text(f"""
    UPDATE outbox SET lease_until = now() + make_interval(secs => :lease_seconds)
    WHERE message_id = ANY(ARRAY(SELECT message_id FROM ({_HELD}) held))
    RETURNING message_id, claim_token, overtaken
""")

_START = text("""
    UPDATE outbox SET started = true, provider = :name, provider_identity = :identity, dedupe_seconds = :dedupe_seconds
    WHERE message_id = ANY(CAST(:ids AS uuid[]))
""")

_LEASED_UNDER = text("SELECT message_id FROM outbox WHERE status = 'leased' AND claim_token = CAST(:token AS uuid)")


def lock_unchanged(connection: Connection, claims: Sequence[Claim]) -> Locked:
    """Lock these claims' rows, and return those that are still held and that nobody else has changed."""
    now, has_breakers, held, paced_by = connection.execute(_LOCK_HELD, _keys(claims)).one()
    return Locked(_decode_claims(held), paced_by or {}, now, has_breakers)


def mark_started(connection: Connection, message_ids: Sequence[str], provider: ProviderInfo) -> None:
    """Start the leases of these locked rows."""
    if message_ids:
        connection.execute(_START, provider._asdict() | {"ids": to_array(message_ids)})


def renew(connection: Connection, claims: Sequence[Claim], lease_seconds: float) -> set[Claim]:
    """Extend the leases that are still held, and return those whose mail may still be sent."""
    rows = connection.execute(_RENEW, _keys(claims) | {"lease_seconds": lease_seconds})
    return {(row.message_id, row.claim_token) for row in rows if not row.overtaken}


def leased_under(connection: Connection, token: str) -> Sequence[str]:
    return connection.scalars(_LEASED_UNDER, {"token": token}).all()


def _keys(claims: Sequence[Claim]) -> dict[str, object]:
    return {"ids": to_array([one for one, _ in claims]), "tokens": to_array({token for _, token in claims})}
