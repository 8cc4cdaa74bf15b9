"""Which messages a person means, as they typed it, and the selection that follows."""

import re
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery.model import State
from outboxd.errors import FieldError, InvalidFields
from outboxd.mail.addresses import parse_mailbox
from outboxd.oncall import fleet
from outboxd.oncall.context import AdminContext
from outboxd.oncall.formatting import parse_span
from outboxd.store.bulk import runs
from outboxd.store.identity import accounts
from outboxd.store.reports.messages import Selection

MAX_TEXT_LENGTH = 1000
IDS_SPELLED_OUT = 20


class Filters(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    ids: list[str] | None = None  # Of any kind that `explain` takes. An empty list selects nothing.
    state: list[str] = []
    account: str | None = None
    recipient: str | None = None
    provider: str | None = None
    cause: str | None = None
    exact_cause: str | None = None
    metadata: list[str] = []  # As name=value.
    since: str | None = None
    until: str | None = None
    run: int | None = None

    def given(self) -> Iterator[tuple[str, str]]:
        for name in Filters.__struct_fields__:
            value = getattr(self, name)
            for one in value if isinstance(value, list) else [] if value is None else [value]:
                yield name, str(one)

    def arguments(self) -> str:
        """As a shell would be given them. A long list of IDs is cut short."""
        ids = self.ids or []
        words = [shlex.quote(one) for one in ids[:IDS_SPELLED_OUT]]
        if len(ids) > IDS_SPELLED_OUT:
            words.append(f"(and {len(ids) - IDS_SPELLED_OUT:,} more)")
        options = structs.replace(self, ids=None).given()
        return " ".join(words + [f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in options])


def select(connection: Connection, context: AdminContext, filters: Filters, now: datetime) -> Selection:
    """All but the IDs. A blank value is an error: dropping it would widen the selection."""
    for name, value in filters.given():
        require_text(name, value)
    if filters.run is not None:
        runs.get(connection, filters.run)
    return Selection(
        states=[_state(word) for given in filters.state for word in given.split(",")] or None,
        account=filters.account and accounts.get_by_name(connection, filters.account.strip()).name,
        recipient=filters.recipient and _address(filters.recipient),
        provider=filters.provider and fleet.known_provider(connection, context, filters.provider),
        cause=filters.cause and filters.cause.strip(),
        exact_cause=filters.exact_cause,
        metadata=_metadata(filters.metadata) or None,
        since=parse_time("since", filters.since, now) if filters.since else None,
        until=parse_time("until", filters.until, now) if filters.until else None,
        run=filters.run,
    )


def require_text(field: str, given: str) -> str:
    if not given.strip():
        raise invalid(field, "is empty")
    if len(given) > MAX_TEXT_LENGTH:
        raise invalid(field, f"may have at most {MAX_TEXT_LENGTH:,} characters")
    if re.search("[\0\ud800-\udfff]", given):
        raise invalid(field, "is not text")
    return given.strip()


def parse_time(field: str, given: str, now: datetime) -> datetime:
    """A time with no offset is in UTC, as is every time that we print."""
    try:
        if (seconds := parse_span(given)) is not None:
            return now - timedelta(seconds=seconds)
        moment = datetime.fromisoformat(given.strip().upper())
    except (ValueError, OverflowError):
        raise invalid(field, "must be an age such as 30m, 2h or 7d, or a time such as 2027-01-31T22:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def invalid(field: str, cause: str) -> InvalidFields:
    return InvalidFields([FieldError(field, cause)])


def _state(given: str) -> State:
    try:
        return State(given.strip().lower())
    except ValueError:
        raise invalid("state", f"must be one of {', '.join(State)}") from None


def _address(given: str) -> str:
    try:
        return parse_mailbox(given).address
    except ValueError as error:
        raise invalid("recipient", str(error)) from None


def _metadata(given: list[str]) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for pair in given:
        # The public API writes name:value, so that is taken too.
        name, separator, value = pair.partition("=" if "=" in pair else ":")
        if not (name and separator):
            raise invalid("metadata", "must be name=value")
        if wanted.setdefault(name, value) != value:
            raise invalid("metadata", "names one key with two values, which no message has")
    return wanted
