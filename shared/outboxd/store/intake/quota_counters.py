"""The counters behind quotas, which are the rows of the table `meters`. They are always locked in order of name."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, text

from outboxd.intake.quotas import Quota, Usage
from outboxd.store.db import to_json

_LOCK = text("""
    INSERT INTO meters AS m (name, used, resets_at)
    SELECT key, 0, date_bin(length, now(), 'epoch') + length
    FROM json_each_text(CAST(:seconds AS json)), make_interval(secs => CAST(value AS int)) length
    ORDER BY key COLLATE "C"
    ON CONFLICT (name) DO UPDATE SET
        used = CASE WHEN m.resets_at < excluded.resets_at THEN 0 ELSE m.used END,
        resets_at = greatest(m.resets_at, excluded.resets_at)
    RETURNING name, used, CAST(extract(epoch FROM resets_at - now()) AS float8)
""")

# These two are parts of the statement that writes new messages, so a counter is not locked through a round trip.
# This one locks the counters that have room for all of the batch, and gives their names as the keys of an object.
LOCK_WITH_ROOM = """
    SELECT jsonb_object_agg(name, true) AS names FROM json_each_text(CAST(:most_used AS json)), LATERAL (
        SELECT name FROM meters WHERE name = key AND used <= CAST(value AS bigint) AND resets_at > now() FOR UPDATE
    ) counter
"""
CHARGE = """
    UPDATE meters SET used = used + CAST((SELECT jsonb_object_agg(name, count) FROM charges)->name AS int)
    WHERE name = ANY(ARRAY(SELECT name FROM charges))
"""


def lock(connection: Connection, quotas: Collection[Quota]) -> dict[str, Usage]:
    """Lock the counters, add those that are missing, reset any whose window has ended, and return their usage."""
    if not quotas:
        return {}
    rows = connection.execute(_LOCK, {"seconds": to_json({quota.counter: quota.seconds for quota in quotas})})
    return {name: Usage(used, resets_in) for name, used, resets_in in rows}


def most_used(wanted: Mapping[Quota, int]) -> str:
    """Return the parameter of LOCK_WITH_ROOM: how much of each counter may be used already."""
    limits: dict[str, int] = {}
    for quota, count in sorted(wanted.items()):  # Two copies of a principal may disagree on a limit: the lower counts.
        limits[quota.counter] = limits.get(quota.counter, quota.limit) - count
    return to_json(limits)
