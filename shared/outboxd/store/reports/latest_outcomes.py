"""What became of each account's latest mail."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.store.db import rows_as

MAX_MESSAGES = 500


class Latest(NamedTuple):
    """The recipients of an account's latest messages, back to and including one that met trouble."""

    account: str
    can_expire: bool  # Mail with an expiry time is counted apart from the rest.
    accepted: int
    bounced: int
    complained: int
    expired: int
    recent: list[str]  # Those of the three that the account's mail has met within the last hour.


_TROUBLES = ("bounced", "complained", "expired")
# The condition of the index outcomes_troubled.
_TROUBLED = """finished_at IS NOT NULL
    AND recipients @? '$[*].state ? (@ == "bounced" || @ == "complained" || @ == "expired")'"""
_SAME_MAIL = "account_id = accounts.id AND can_expire = kinds.can_expire"
_KEY = "account_id, can_expire, finished_at"
_LAST_HOUR = "changed_at > now() - interval '1 hour'"


def _running_count(state: str) -> str:
    count = f"""jsonb_array_length(jsonb_path_query_array(recipients, '$[*] ? (@.state == "{state}")'))"""
    return f"sum({count}) OVER newer AS {state}"


def _if_recent(state: str) -> str:
    met = f"""{_LAST_HOUR} AND recipients @> '[{{"state": "{state}"}}]'"""
    return f"CASE WHEN bool_or({met}) OVER () THEN '{state}' END"


_LATEST = text(f"""
    WITH suspects AS MATERIALIZED (
        SELECT id, name, kinds.can_expire FROM accounts, unnest(ARRAY[true, false]) kinds (can_expire), LATERAL (
            SELECT FROM outcomes WHERE {_SAME_MAIL} AND {_TROUBLED} AND {_LAST_HOUR} ORDER BY changed_at DESC LIMIT 1
        ) trouble
    )
    SELECT name AS account, can_expire, runs.* FROM suspects, LATERAL (
        SELECT accepted, {", ".join(map(_running_count, _TROUBLES))},
            array_remove(ARRAY[{", ".join(map(_if_recent, _TROUBLES))}], NULL) AS recent
        FROM (
            SELECT *, sum(jsonb_array_length(recipients)) OVER (ORDER BY finished_at DESC) AS accepted FROM (
                SELECT finished_at, changed_at, recipients FROM outcomes
                -- Given equalities, the planner expects few rows, and reads and sorts a large account's whole day.
                WHERE ({_KEY}) > (suspects.id, suspects.can_expire, now() - interval '1 day')
                    AND ({_KEY}) < (suspects.id, suspects.can_expire, 'infinity') AND finished_at IS NOT NULL
                ORDER BY account_id DESC, can_expire DESC, finished_at DESC LIMIT {MAX_MESSAGES}
            ) latest
        ) numbered
        WHERE {_TROUBLED} WINDOW newer AS (ORDER BY finished_at DESC)
    ) runs
""")


def read(connection: Connection) -> list[Latest]:
    """Return running counts from the newest message back, for the accounts that have met trouble in the last hour."""
    return rows_as(Latest, connection.execute(_LATEST))
