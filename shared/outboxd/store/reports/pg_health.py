"""What the server says about its own health."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import SEARCH, transaction


class PgHealth(NamedTuple):
    version: int
    settings: dict[str, str]
    standbys: int
    oldest_transaction: str | None  # What holds back vacuum, in words.
    oldest_transaction_seconds: float
    stale_slots: list[str]
    outbox_live_rows: int
    outbox_dead_rows: int
    outbox_bytes: int


_HEALTH = text("""
    SELECT CAST(current_setting('server_version_num') AS int) / 10000 AS version,
        (
            SELECT json_object_agg(name, setting) FROM pg_settings WHERE name IN (
                'fsync', 'full_page_writes', 'synchronous_commit', 'synchronous_standby_names', 'autovacuum'
            )
        ) AS settings,
        (SELECT count(*) FROM pg_stat_replication) AS standbys,
        oldest.holder AS oldest_transaction,
        CAST(coalesce(extract(epoch FROM now() - oldest.began), 0) AS float8) AS oldest_transaction_seconds,
        ARRAY(SELECT CAST(slot_name AS text) FROM pg_replication_slots WHERE age(xmin) > 1000000) AS stale_slots,
        coalesce(n_live_tup, 0) AS outbox_live_rows, coalesce(n_dead_tup, 0) AS outbox_dead_rows,
        coalesce(pg_total_relation_size(relid), 0) AS outbox_bytes
    FROM (SELECT) server
    LEFT JOIN pg_stat_user_tables ON relid = to_regclass('outboxd.outbox')
    LEFT JOIN (
        -- Another database's readers do not hold back vacuum here, but its writers do.
        SELECT 'backend ' || pid AS holder, xact_start AS began FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND backend_type = 'client backend' AND xact_start IS NOT NULL
            AND (backend_xid IS NOT NULL OR (backend_xmin IS NOT NULL AND datname = current_database()))
        UNION ALL
        SELECT 'prepared transaction ' || quote_literal(gid), prepared FROM pg_prepared_xacts
        ORDER BY began LIMIT 1
    ) oldest ON true
""")


@transaction(SEARCH)
def read(connection: Connection) -> PgHealth:
    """Return the server's health. A role without pg_read_all_stats sees only its own transactions."""
    return PgHealth(**connection.execute(_HEALTH).one()._mapping)
