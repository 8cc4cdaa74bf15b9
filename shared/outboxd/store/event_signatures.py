"""The signatures that have come with Mailgun's events, so that none can be used for a second event."""

from sqlalchemy import Connection, text

_ADD = text("INSERT INTO event_signatures (signature, digest) VALUES (:signature, :digest) ON CONFLICT DO NOTHING")
_FIRST = text("SELECT digest FROM event_signatures WHERE signature = :signature")

_FORGET = text("""
    DELETE FROM event_signatures WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM event_signatures WHERE seen_at < now() - make_interval(secs => :seconds)
        ORDER BY seen_at LIMIT :limit
    ))
""")


def first_use(connection: Connection, signature: str, digest: bytes) -> bytes:
    """Store the signature if it is new, and return the digest of the first event that had it."""
    connection.execute(_ADD, {"signature": signature, "digest": digest})
    return bytes(connection.execute(_FIRST, {"signature": signature}).scalar_one())


def forget(connection: Connection, seconds: float, limit: int) -> int:
    """Delete signatures that were seen longer ago than this, and return how many."""
    return connection.execute(_FORGET, {"seconds": seconds, "limit": limit}).rowcount
