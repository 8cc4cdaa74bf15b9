"""Counts new messages against quotas, in fixed windows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from outboxd.auth.principal import Principal
from outboxd.errors import QuotaExceeded


class Limit(NamedTuple):
    meter: str
    most: int
    seconds: int
    wording: str


_OPEN = text("""
    INSERT INTO meters AS m (name, used, resets_at)
    VALUES (:meter, 0, date_bin(make_interval(secs => :seconds), now(), 'epoch') + make_interval(secs => :seconds))
    ON CONFLICT (name) DO UPDATE SET
        used = CASE WHEN m.resets_at < excluded.resets_at THEN 0 ELSE m.used END,
        resets_at = greatest(m.resets_at, excluded.resets_at)
    RETURNING used, CAST(extract(epoch FROM resets_at - now()) AS float8)
""")

_CHARGE = text("UPDATE meters SET used = used + :count WHERE name = :meter")


def limits_of(principal: Principal, token_messages_per_minute: int) -> list[Limit]:
    limits = []
    if principal.daily_quota:
        limits.append(Limit(f"account:{principal.account_id}", principal.daily_quota, 86_400, "a day for this account"))
    if principal.user:
        limits.append(Limit(f"scope:{principal.scope_id}", token_messages_per_minute, 60, "a minute for this user"))
    return limits


class QuotaLedger:
    """What is left of some limits. Their meters stay locked until the transaction ends."""

    def __init__(self, connection: Connection, limits: Iterable[Limit]) -> None:
        self._used: dict[str, int] = {}
        self._resets_in: dict[str, float] = {}
        for limit in sorted(set(limits)):
            self._used[limit.meter], self._resets_in[limit.meter] = connection.execute(_OPEN, limit._asdict()).one()

    def take(self, limits: Sequence[Limit]) -> None:
        for limit in limits:
            if self._used[limit.meter] >= limit.most:
                detail = f"The limit of {limit.most} messages {limit.wording} is reached."
                raise QuotaExceeded(detail, retry_after=self._resets_in[limit.meter])
        for limit in limits:
            self._used[limit.meter] += 1


def charge(connection: Connection, meter: str, count: int) -> None:
    connection.execute(_CHARGE, {"meter": meter, "count": count})
