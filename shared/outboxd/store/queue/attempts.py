"""The history of attempts."""

from collections.abc import Sequence

from sqlalchemy import Connection, text

# A part of the statement that writes deliveries, so that history is written with the change.
RECORD = """
    INSERT INTO attempts (
        message_id, claim_token, lapsed, claimed_at, finished_at, duration_ms,
        provider, result, reply, provider_message_id, recipients
    )
    SELECT message_id, claim_token, lease_expired, claimed_at, now(), duration_ms,
        provider, result, reply, provider_message_id, recipients
    FROM json_to_recordset(CAST(:attempts AS json)) AS a(
        message_id uuid, claim_token uuid, lease_expired boolean, claimed_at timestamptz, duration_ms int,
        provider text, result text, reply text, provider_message_id text, recipients jsonb
    )
"""

_RECORDED = text("""
    SELECT message_id, claim_token FROM attempts WHERE message_id = ANY(CAST(:ids AS uuid[])) AND NOT lapsed
""")


def recorded_claims(connection: Connection, message_ids: Sequence[str]) -> set[tuple[str, str]]:
    """Return the (message ID, claim token) pairs whose workers' results are already in the history."""
    return {(row.message_id, row.claim_token) for row in connection.execute(_RECORDED, {"ids": message_ids})}
