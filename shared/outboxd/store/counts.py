"""Counts of recipients by what became of them, kept up to date so that no report has to count messages.

Each write of an outcome adds its difference to `count_changes`, and a job merges those rows into `hourly_counts`.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, IN_OUTBOX
from outboxd.store.db import SEARCH, literals, rows_as, transaction

Dimension = Literal["hour", "day", "week", "month", "account", "stream", "provider"]


class Counts(Struct, kw_only=True, omit_defaults=True):
    """Recipients. `sent` includes the three after it. Of the first four fields, only those grouped by are set."""

    period: datetime | None = None
    account: str | None = None
    stream: str | None = None  # Empty for mail of no stream.
    provider: str | None = None  # Empty for mail that no provider has finished with.
    accepted: int
    sent: int
    delivered: int
    bounced: int
    complained: int
    failed: int
    expired: int
    suppressed: int


class CountFilter(NamedTuple):
    since: datetime
    until: datetime | None = None
    account: str | None = None
    provider: str | None = None
    stream: str | None = None


OUTCOMES = Counts.__struct_fields__[4:]

_CONDITIONS = {name: f"reached = '{name}'" for name in OUTCOMES} | {
    "accepted": f"state NOT IN ({literals(IN_OUTBOX)})",  # A report counts the outbox itself, so posts write nothing.
    "sent": f"reached IN ({literals(ACCEPTED_BY_PROVIDER)})",
}
_NAMES = ", ".join(OUTCOMES)
_SUMS = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in OUTCOMES)
# A message's ID starts with the millisecond of its acceptance. Reading that saves a lookup for each message.
_HOUR = "CAST(CAST('x' || encode(uuid_send(message_id), 'hex') AS bit(48)) AS bigint) / 3600000"

# A part of the statement that writes outcomes. There `changed` has the new rows, and `outcomes` still has the old.
RECORD_CHANGES = f"""
    INSERT INTO count_changes (hour, account_id, stream, provider, {_NAMES})
    SELECT * FROM (
        SELECT to_timestamp(hour * 3600), account_id, coalesce(stream, ''), provider,
            {", ".join(f"coalesce(sum(sign) FILTER (WHERE {_CONDITIONS[name]}), 0) AS {name}" for name in OUTCOMES)}
        FROM (
            -- Like outcomes are grouped first, because taking a list apart is slow.
            SELECT {_HOUR} AS hour, account_id, stream, coalesce(version.provider, '') AS provider, version.state,
                jsonb_path_query_array(version.recipients, '$[*].state') AS states, CAST(sum(sign) AS int) AS sign
            FROM changed, LATERAL (
                SELECT 1 AS sign, changed.provider, changed.state, changed.recipients
                UNION ALL
                (SELECT -1, provider, state, recipients FROM outcomes WHERE message_id = changed.message_id LIMIT 1)
            ) version
            GROUP BY 1, 2, 3, 4, 5, 6
        ) alike, jsonb_array_elements_text(states) reached
        GROUP BY hour, account_id, stream, provider
    ) differences
    WHERE {" OR ".join(f"{name} <> 0" for name in OUTCOMES)}
"""

_MERGE = text(f"""
    WITH taken AS (
        DELETE FROM count_changes WHERE ctid = ANY(ARRAY(SELECT ctid FROM count_changes LIMIT :limit)) RETURNING *
    ), merged AS (
        INSERT INTO hourly_counts AS counts (hour, account_id, stream, provider, {_NAMES})
        SELECT hour, account_id, stream, provider, {_SUMS} FROM taken GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
        ON CONFLICT (hour, account_id, stream, provider)
        DO UPDATE SET {", ".join(f"{name} = counts.{name} + excluded.{name}" for name in OUTCOMES)}
    )
    SELECT count(*) FROM taken
""")

_MERGED = f"SELECT hour, account_id, stream, provider, {_NAMES} FROM hourly_counts"
_UNMERGED = f"SELECT hour, account_id, stream, provider, {_NAMES} FROM count_changes"
# The limit matters only if the job that merges has stopped.
_FINISHED = f"{_MERGED} UNION ALL ({_UNMERGED} LIMIT 50000)"
_ALL = f"""
    {_MERGED}
    UNION ALL {_UNMERGED}
    UNION ALL SELECT to_timestamp(hour * 3600), account_id, stream COLLATE "default", '',
        accepted{", 0" * (len(OUTCOMES) - 1)}
    FROM (
        SELECT {_HOUR} AS hour, account_id, stream, CAST(sum(recipient_count) AS int) AS accepted
        FROM outbox GROUP BY 1, 2, 3
    ) waiting
"""

_COLUMNS = {"account": "name AS account", "stream": "stream", "provider": "provider"}
_FILTERS = {
    "since": "hour >= :since",
    "until": "hour < :until",
    "account": "name = :account",
    "provider": "provider = :provider",
    "stream": "stream = :stream",
}


def merge(connection: Connection, limit: int) -> int:
    """Move changes into the hourly counts, and return how many."""
    merged: int = connection.execute(_MERGE, {"limit": limit}).scalar_one()
    return merged


@transaction(SEARCH)
def read(
    connection: Connection,
    filters: CountFilter,
    by: list[Dimension],
    finished_only: bool = False,
    only_accounts: Sequence[str] | None = None,
) -> list[Counts]:
    """Return a row for each group that has mail. `finished_only` leaves out the outbox, which may be large."""
    columns = [_COLUMNS.get(name) or f"date_trunc('{name}', hour) AS period" for name in by]
    places = ", ".join(str(place + 1) for place in range(len(by)))
    conditions = [_FILTERS[name] for name, value in filters._asdict().items() if value is not None]
    if only_accounts is not None:
        conditions.append("name = ANY(CAST(:only_accounts AS text[]))")
    statement = f"""
        SELECT {", ".join([*columns, _SUMS])}
        FROM ({_FINISHED if finished_only else _ALL}) counts JOIN accounts ON id = account_id
        WHERE {" AND ".join(conditions)}
        GROUP BY {places or "()"} HAVING {" OR ".join(f"sum({name}) <> 0" for name in OUTCOMES)}
        ORDER BY {places or "1"}
    """
    return rows_as(Counts, connection.execute(text(statement), filters._asdict() | {"only_accounts": only_accounts}))
