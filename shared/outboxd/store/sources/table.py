"""The statements on an application's table. There is no cursor, because transactions commit out of order."""

from collections.abc import Collection
from typing import NamedTuple

from outboxd.intake.model import RowRefusal, SourceRow
from outboxd.store.db import to_array, to_json
from outboxd.store.sources.connection import STATEMENT_LIMIT, Link
from outboxd.store.sources.ddl import quoted

MAX_COUNTED = 100_000
MAX_LISTED = 1000
NEEDED_RIGHTS = ("SELECT", "UPDATE", "DELETE")

_DUE_AT = "coalesce(retry_at, created_at)"
_DUE = f"problem IS NULL AND {_DUE_AT} <= now()"
_MESSAGE = "CAST(message AS text)"
_AGE = "least(greatest(date_part('epoch', clock_timestamp()) - date_part('epoch', created_at), 0), 1e9)"


def _as_bytes(text: str) -> str:
    """Return SQL for text as UTF-8 bytes. SQL_ASCII is left unchecked, or one row's bad byte would fail its batch."""
    return f"convert_to({text}, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END)"


class StuckRow(NamedTuple):
    id: str
    key: bytes | None
    inserted_at: float  # By the application's clock, in seconds since 1970.
    problem: str | None
    retry_reason: str | None


class TableSurvey(NamedTuple):
    backlog: int
    deferred: int  # The part of the backlog that has been refused for now.
    retry_reason: str | None
    oldest_seconds: float
    oldest_due_seconds: float
    rejected: int
    rows: list[StuckRow]  # The newest rejected rows, then the first waiting ones.


class Table:
    def __init__(self, name: str) -> None:
        self._name = quoted(name)

    async def has_due_rows(self, link: Link) -> bool:
        """Ask in one round trip, and with no lock. It is all that an idle source costs."""
        cursor = await link.execute(
            f"{STATEMENT_LIMIT}; SELECT min({_DUE_AT}) <= now() FROM {self._name} WHERE problem IS NULL"
        )
        cursor.nextset()
        return await cursor.fetchone() == (True,)

    async def lock_due(self, link: Link, max_rows: int, max_bytes: int, large_bytes: int) -> list[SourceRow]:
        """Lock and return the first due rows, up to the one that passes `max_bytes`. A large row comes empty."""
        statement = f"""
            WITH locked AS (
                SELECT id, key, message, created_at,
                    coalesce(octet_length(key), 0) + CAST(coalesce(octet_length({_MESSAGE}), 0) AS bigint) AS size
                FROM {self._name} WHERE {_DUE} ORDER BY {_DUE_AT} LIMIT %(max_rows)s FOR UPDATE SKIP LOCKED
            )
            SELECT CAST(id AS text), size, {_AGE},
                CASE WHEN size <= %(large_bytes)s THEN {_as_bytes("key")} END,
                CASE WHEN size <= %(large_bytes)s THEN {_as_bytes(_MESSAGE)} END
            FROM (SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM locked) summed
            WHERE before < %(max_bytes)s
        """
        limits = {"max_rows": max_rows, "max_bytes": max_bytes, "large_bytes": large_bytes}
        return [SourceRow(*row) for row in await (await link.execute(statement, limits, binary=True)).fetchall()]

    async def read(self, link: Link, row: SourceRow) -> list[SourceRow]:
        """Return a large row with its content, unless it has gone."""
        statement = f"""
            SELECT CAST(id AS text), CAST(%s AS bigint), {_AGE}, {_as_bytes("key")}, {_as_bytes(_MESSAGE)}
            FROM {self._name} WHERE id = %s
        """
        cursor = await link.execute(statement, [row.size, row.id], binary=True)
        return [SourceRow(*found) for found in await cursor.fetchall()]

    async def delete(self, link: Link, ids: Collection[str]) -> None:
        if ids:
            await link.execute(f"DELETE FROM {self._name} WHERE id = ANY(%s)", [to_array(ids)])

    async def refuse(self, link: Link, refusals: Collection[RowRefusal]) -> None:
        """Write each row's problem, or its retry time. Reasons are stored as ASCII, which every encoding can hold."""
        statement = f"""
            UPDATE {self._name} stored SET
                problem = CASE WHEN seconds IS NULL THEN reason END,
                retry_reason = CASE WHEN seconds IS NOT NULL THEN reason END,
                retry_at = clock_timestamp() + make_interval(secs => seconds)
            FROM json_to_recordset(CAST(%s AS json)) AS refused(id uuid, reason text, seconds float8)
            WHERE stored.id = refused.id
        """
        if refusals:
            records = [
                {"id": row_id, "reason": reason.encode("ascii", "backslashreplace").decode(), "seconds": seconds}
                for row_id, reason, seconds in refusals
            ]
            await link.execute(statement, [to_json(records)])

    async def clear_problems(self, link: Link, ids: Collection[str]) -> None:
        """Turn an empty `problem` into NULL. It is what clearing the cell leaves in many database tools."""
        if ids:
            statement = f"UPDATE {self._name} SET problem = NULL WHERE id = ANY(%s) AND problem = ''"
            await link.execute(statement, [to_array(ids)])

    async def survey(self, link: Link) -> TableSurvey:
        """Count and list what is in the table. The work is bounded, however large the table is."""
        waiting = f"FROM {self._name} WHERE problem IS NULL ORDER BY {_DUE_AT}"
        rejected = f"FROM {self._name} WHERE problem IS NOT NULL ORDER BY created_at DESC"
        counts = f"""
            SELECT count(*), count(retry_reason), max(left(retry_reason, 1000)), coalesce(max({_AGE}), 0),
                coalesce(max({_AGE}) FILTER (WHERE retry_reason IS NULL), 0),
                (SELECT count(*) FROM (SELECT {rejected} LIMIT {MAX_COUNTED}) counted)
            FROM (SELECT created_at, retry_reason {waiting} LIMIT {MAX_COUNTED}) counted
        """
        columns = f"""
            CAST(id AS text), {_as_bytes("left(key, 1000)")},
            least(greatest(date_part('epoch', created_at), 0), 1e11),
            left(problem, 1000), left(retry_reason, 1000)
        """
        listing = " UNION ALL ".join(f"(SELECT {columns} {some} LIMIT {MAX_LISTED})" for some in (rejected, waiting))
        [totals] = await (await link.execute(counts)).fetchall()
        rows = await (await link.execute(listing, binary=True)).fetchall()
        return TableSurvey._make([*totals, [StuckRow(*row) for row in rows]])

    async def missing_rights(self, link: Link) -> list[str]:
        statement = "SELECT name FROM unnest(CAST(%s AS text[])) name WHERE NOT has_table_privilege(%s, name)"
        return [name async for (name,) in await link.execute(statement, [list(NEEDED_RIGHTS), self._name])]

    async def has_row_security(self, link: Link) -> bool:
        """Return whether policies decide which rows this role sees."""
        return await (await link.execute("SELECT row_security_active(%s)", [self._name])).fetchone() == (True,)
