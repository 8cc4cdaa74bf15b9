"""The circuit breakers that all workers share."""

from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, text

from outboxd.delivery.breaker import BreakerKey, CircuitBreaker
from outboxd.store.db import to_json


class BreakerRow(Struct):
    id: int
    provider: str
    account_id: int
    sender: str
    state: CircuitBreaker

    @property
    def key(self) -> BreakerKey:
        return BreakerKey(self.provider, self.account_id, self.sender)


class BreakerUpdate(Struct):
    id: int
    state: CircuitBreaker
    active: bool
    review_at: float


_decode = msgspec.json.Decoder(list[BreakerRow]).decode

_ROW = "id, provider, account_id, sender, state"
_WANTED = (
    "(SELECT k->>0 AS p, CAST(k->>1 AS int) AS a, k->>2 AS s FROM json_array_elements(CAST(:keys AS json)) k) wanted"
)
_IS_WANTED = "(provider, account_id, sender) = (p, a, s)"


def as_json(rows: str) -> str:
    """Return a subquery that gives these breakers as one JSON list."""
    return f"(SELECT coalesce(json_agg(b), '[]') FROM ({rows}) b)"


ACTIVE = as_json(f"SELECT {_ROW} FROM breakers WHERE active")

_ADD = text(f"""
    INSERT INTO breakers (provider, account_id, sender)
    SELECT p, a, s FROM {_WANTED} WHERE NOT EXISTS (SELECT FROM breakers WHERE {_IS_WANTED}) ON CONFLICT DO NOTHING
""")

_LOCK = f"SELECT found.* FROM {_WANTED}, LATERAL (SELECT {_ROW} FROM breakers WHERE {_IS_WANTED} FOR UPDATE {{}}) found"
_FIND = text(f"SELECT CAST({as_json(f'SELECT {_ROW} FROM {_WANTED} JOIN breakers ON {_IS_WANTED}')} AS text)")
_LOCK_WAITING = text(f"SELECT CAST({as_json(_LOCK.format(''))} AS text)")
_LOCK_SKIPPING = text(f"SELECT CAST({as_json(_LOCK.format('SKIP LOCKED'))} AS text)")

_DUE = f"SELECT {_ROW} FROM breakers WHERE review_at <= now() LIMIT 100 FOR UPDATE SKIP LOCKED"
_OF_PROVIDER = f"""
    SELECT {_ROW} FROM breakers WHERE provider = :provider ORDER BY account_id, sender COLLATE "C" FOR UPDATE
"""

_SAVE = text("""
    UPDATE breakers SET (state, active, review_at) = (
        SELECT b.state, b.active, to_timestamp(b.review_at)
        FROM jsonb_to_record(CAST(:updates AS jsonb)->CAST(id AS text)) b(state jsonb, active boolean, review_at float8)
    )
    WHERE id = ANY(:ids)
""")


def find(connection: Connection, keys: Collection[BreakerKey]) -> list[BreakerRow]:
    return _decode(connection.execute(_FIND, {"keys": to_json(keys)}).scalar_one()) if keys else []


def lock_or_add(connection: Connection, keys: Collection[BreakerKey]) -> list[BreakerRow]:
    """Lock these breakers, adding those that are missing. They are locked in order, so writers cannot deadlock."""
    if not keys:
        return []
    parameters = {"keys": to_json(sorted(keys))}
    connection.execute(_ADD, parameters)
    return _decode(connection.execute(_LOCK_WAITING, parameters).scalar_one())


def lock_if_free(connection: Connection, keys: Collection[BreakerKey]) -> list[BreakerRow]:
    """Lock those of these breakers that exist and that nobody else has locked."""
    return _decode(connection.execute(_LOCK_SKIPPING, {"keys": to_json(keys)}).scalar_one()) if keys else []


def lock_due(connection: Connection) -> list[BreakerRow]:
    return _read(connection, as_json(_DUE))


def lock_of_provider(connection: Connection, provider: str) -> list[BreakerRow]:
    return _read(connection, as_json(_OF_PROVIDER), provider=provider)


def list_active(connection: Connection) -> list[BreakerRow]:
    return _read(connection, ACTIVE)


def save(connection: Connection, updates: Iterable[BreakerUpdate]) -> None:
    if by_id := {update.id: update for update in updates}:
        connection.execute(_SAVE, {"ids": list(by_id), "updates": to_json(by_id)})


def delete(connection: Connection, ids: list[int]) -> None:
    connection.execute(text("DELETE FROM breakers WHERE id = ANY(CAST(:ids AS int[]))"), {"ids": ids})


def _read(connection: Connection, subquery: str, **parameters: object) -> list[BreakerRow]:
    return _decode(connection.execute(text(f"SELECT CAST({subquery} AS text)"), parameters).scalar_one())
