"""Lets on-call page through an account's suppressions, import them, and lift many at once."""

from datetime import datetime
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection

from outboxd.delivery.results import CauseCode
from outboxd.errors import checked_field, require_text
from outboxd.mail.addresses import parse_domain
from outboxd.mail.headers import check_one_line
from outboxd.mail.stream_names import parse_stream_name
from outboxd.oncall import suppression_csv
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import parse_time
from outboxd.services import suppressions as use_cases
from outboxd.store import suppressions
from outboxd.store.db import SEARCH, db_now, transaction
from outboxd.store.erased_addresses import is_hash
from outboxd.store.identity import accounts, streams
from outboxd.store.suppressions import NewSuppression, Suppression, SuppressionFilter

IMPORTED_PER_TRANSACTION = 10_000


class Selection(Struct):
    """Some of an account's suppressions, as a person typed it."""

    account: str
    address: str | None = None
    cause: str | None = None
    since: str | None = None
    until: str | None = None
    stream: str | None = None


class Seen(Struct):
    """When a person looked at a selection, and how many entries it had."""

    seen_at: Annotated[datetime, Meta(tz=True)]
    count: int


class SuppressionPage(Struct):
    entries: list[Suppression]
    next_after: str | None
    causes: dict[str, int]  # Of the whole selection.
    seen: Seen


class ImportResult(Struct):
    added: int
    already_suppressed: int
    skipped: list[str]


@transaction(SEARCH)
def page(connection: Connection, selection: Selection, after: str, limit: int | None) -> SuppressionPage:
    now = db_now(connection)
    filters, after = _filters(connection, selection, now), after and require_text("after", after)
    found = suppressions.search(connection, filters, after, limit and limit + 1)
    entries, causes = found[:limit], suppressions.count_by_cause(connection, filters)
    next_after = entries[-1].cursor if len(found) > len(entries) else None
    return SuppressionPage(entries, next_after, causes, Seen(now, sum(causes.values())))


@transaction(SEARCH)
def lift(connection: Connection, actor: str, selection: Selection, seen: Seen, reason: str) -> int:
    """Lift what the selection held when it was seen, and return how many. A repeat lifts nothing that is newer."""
    filters = _filters(connection, selection, seen.seen_at)
    return use_cases.remove_matching(connection, actor, filters, seen.count, require_text("reason", reason))


def import_csv(
    context: AdminContext, account: str, data: bytes, column: str | None, reason: str, stream: str | None = None
) -> ImportResult:
    """Suppress the addresses in a file. It is safe to repeat.

    Each cause is `reason` and then the file's own. `stream` is for the lines that name none.
    """
    reason = checked_field("reason", check_one_line, require_text("reason", reason))
    stream = None if stream is None else checked_field("stream", parse_stream_name, stream)
    run = context.database.run
    account_id = run(accounts.get_by_name, require_text("account", account)).id
    run(use_cases.require_stream, account_id, stream)
    listed = suppression_csv.read(data, column, {one.name for one in run(streams.list_all, account_id)})
    left = (
        NewSuppression(
            account_id, address, f"{reason}: {cause}" if cause else reason, CauseCode.MANUAL, stream=own or stream
        )
        for (address, own), cause in listed.causes.items()
    )
    added = 0
    while batch := list(islice(left, IMPORTED_PER_TRANSACTION)):
        added += run(use_cases.add_imported, context.actor, account_id, batch)
    skipped = [f"line {one.line}: {one.cause}" for one in listed.skipped]
    return ImportResult(added, len(listed.causes) - added, skipped)


def _filters(connection: Connection, selection: Selection, now: datetime) -> SuppressionFilter:
    """Return the exact filter as of `now`. A blank value is an error, as it would select more."""
    address, cause, since, until, stream = (
        None if (value := getattr(selection, name)) is None else require_text(name, value)
        for name in ("address", "cause", "since", "until", "stream")
    )
    address = address and checked_field("address", _address_or_domain, address)
    domain = address[1:] if address and address.startswith("@") else None
    return SuppressionFilter(
        accounts.get_by_name(connection, require_text("account", selection.account)).id,
        None if domain else address,
        stream and checked_field("stream", use_cases.parse_stream_filter, stream),
        domain,
        cause,
        parse_time("since", since, now) if since else None,
        min(parse_time("until", until, now), now) if until else now,
    )


def _address_or_domain(given: str) -> str:
    local_part, _, domain = given.rpartition("@")
    if local_part or is_hash(given):
        return use_cases.parse_address_or_hash(given)
    return f"@{parse_domain(domain)}"
