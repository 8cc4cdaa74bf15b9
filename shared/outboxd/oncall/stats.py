"""What became of the mail that was accepted in a period."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import get_args

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.errors import invalid
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import normalize
from outboxd.store import counts
from outboxd.store.counts import OUTCOMES, CountFilter, Counts, Dimension
from outboxd.store.db import SEARCH, db_now, transaction
from outboxd.store.reports.message_filter import MessageFilter

DEFAULT_SINCE = "24h"
PERIODS = ("hour", "day", "week", "month")


class StatsQuery(Struct, forbid_unknown_fields=True):
    """As a person typed it."""

    since: str = DEFAULT_SINCE
    until: str | None = None
    account: str | None = None
    provider: str | None = None
    by: str = "account"  # Dimensions, separated by commas.
    stream: str | None = None


class Stats(Struct):
    since: datetime
    until: datetime | None
    account: str | None
    provider: str | None
    stream: str | None
    by: list[Dimension]
    rows: list[Counts]
    total: Counts


def read(context: AdminContext, query: StatsQuery) -> Stats:
    return context.database.run(_read, context, query)


def label(row: Counts, dimension: Dimension) -> str:
    if row.period and dimension in PERIODS:
        return format(row.period, "%Y-%m-%d %H:%MZ" if dimension == "hour" else "%Y-%m-%d")
    return getattr(row, dimension) or "none"


def share(row: Counts, outcome: str) -> str:
    """Return an outcome as a percentage: of `sent` if a provider reports it, and otherwise of `accepted`."""
    whole = row.sent if outcome in ("delivered", "bounced", "complained") else row.accepted
    if outcome == "accepted" or whole <= 0 or not (count := getattr(row, outcome)):
        return ""
    return f"{count / whole:.2%}" if count < whole / 100 else f"{count / whole:.1%}"


@transaction(SEARCH)
def _read(connection: Connection, context: AdminContext, query: StatsQuery) -> Stats:
    given = MessageFilter(
        since=query.since, until=query.until, account=query.account, provider=query.provider, stream=query.stream
    )
    exact, by = normalize(connection, context, given, db_now(connection)), _dimensions(query.by.split(","))
    since, until = (datetime.fromisoformat(moment) if moment else None for moment in (exact.since, exact.until))
    assert since
    if until and until <= since:
        raise invalid("until", f"must be after since, which is {DEFAULT_SINCE} ago unless you give it")
    # Counts are kept by the hour, so the period grows to whole hours.
    end = _whole_hour(until - timedelta.resolution, 1) if until else None
    filters = CountFilter(_whole_hour(since), end, exact.account, exact.provider, exact.stream)
    rows = counts.read(connection, filters, by, only_accounts=context.only_accounts)
    total = {name: sum(getattr(row, name) for row in rows) for name in OUTCOMES}
    return Stats(*filters, by, rows, Counts(**total))  # type: ignore[arg-type]


def _whole_hour(moment: datetime, later: int = 0) -> datetime:
    try:
        return moment.replace(minute=0, second=0, microsecond=0) + timedelta(hours=later)
    except OverflowError:
        raise invalid("until", "is too far in the future") from None


def _dimensions(given: Sequence[str]) -> list[Dimension]:
    """Return the dimensions in the order of their columns."""
    wanted = {word.strip().lower() for word in given} - {""}
    if not wanted <= set(get_args(Dimension)) or len(wanted & set(PERIODS)) > 1:
        raise invalid("by", f"takes account, stream, provider, and one of {', '.join(PERIODS)}")
    return [name for name in get_args(Dimension) if name in wanted]
