"""The counters behind quotas, which are the rows of the table `meters`."""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, text

from outboxd.intake.quotas import Quota, Usage

_LOCK = text("""
    INSERT INTO meters AS m (name, used, resets_at)
    VALUES (:counter, 0, date_bin(make_interval(secs => :seconds), now(), 'epoch') + make_interval(secs => :seconds))
    ON CONFLICT (name) DO UPDATE SET
        used = CASE WHEN m.resets_at < excluded.resets_at THEN 0 ELSE m.used END,
        resets_at = greatest(m.resets_at, excluded.resets_at)
    RETURNING used, CAST(extract(epoch FROM resets_at - now()) AS float8) AS resets_in
""")

_CHARGE = text("UPDATE meters SET used = used + :count WHERE name = :counter")


def lock(connection: Connection, quotas: Iterable[Quota]) -> dict[str, Usage]:
    """Lock the counters in order of name, reset any whose window has ended, and return their usage."""
    return {one.counter: Usage(**connection.execute(_LOCK, one._asdict()).one()._mapping) for one in sorted(quotas)}


def charge(connection: Connection, counts: Mapping[str, int]) -> None:
    for counter, count in counts.items():
        connection.execute(_CHARGE, {"counter": counter, "count": count})
