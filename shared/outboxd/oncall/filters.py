"""Turns a message filter as a person typed it into exact values, and back into command-line arguments."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from msgspec import structs
from sqlalchemy import Connection

from outboxd.delivery.model import RecipientState, State
from outboxd.errors import Forbidden, NotFound, checked_field, invalid, require_text
from outboxd.mail.addresses import parse_address_or_domain
from outboxd.mail.stream_names import parse_stream_name
from outboxd.oncall.context import AdminContext
from outboxd.oncall.formatting import parse_span
from outboxd.store.bulk import runs
from outboxd.store.identity import streams
from outboxd.store.identity.accounts import Account
from outboxd.store.queue import providers
from outboxd.store.reports.message_filter import STAGES, MessageFilter

MAX_IDS_SHOWN = 20


def normalize(connection: Connection, context: AdminContext, filters: MessageFilter, now: datetime) -> MessageFilter:
    """Return the filter with exact values in all but `ids`. A blank value is an error, as it would select more."""
    for name, value in filters.given():
        require_text(name, value)
    if filters.run is not None:
        if context.only_accounts is not None:
            raise Forbidden("A run may cover any account, and you are limited to some.")
        runs.get(connection, filters.run)
    account = context.account(connection, filters.account.strip()) if filters.account else None
    return structs.replace(
        filters,
        state=_choices("state", filters.state, list(State)),
        recipient_state=_choices("recipient_state", filters.recipient_state, list(RecipientState)),
        stage=filters.stage and _choice("stage", filters.stage, list(STAGES)),
        account=account.name if account else None,
        stream=filters.stream and _stream(connection, context, filters.stream, account),
        recipient=filters.recipient and checked_field("recipient", _address, filters.recipient),
        provider=filters.provider and _provider(connection, context, filters.provider),
        waits_for=filters.waits_for and _provider(connection, context, filters.waits_for),
        cause=filters.cause and filters.cause.strip(),
        metadata=_metadata(filters.metadata) if isinstance(filters.metadata, list) else filters.metadata,
        since=filters.since and parse_time("since", filters.since, now).isoformat(),
        until=filters.until and parse_time("until", filters.until, now).isoformat(),
        sent_since=filters.sent_since and parse_time("sent_since", filters.sent_since, now).isoformat(),
    )


def as_arguments(filters: MessageFilter) -> str:
    """Return the filter as shell arguments. A long list of IDs is cut short."""
    ids = filters.ids or []
    words = [shlex.quote(one) for one in ids[:MAX_IDS_SHOWN]]
    if len(ids) > MAX_IDS_SHOWN:
        words.append(f"(and {len(ids) - MAX_IDS_SHOWN:,} more)")
    options = structs.replace(filters, ids=None).given()
    return " ".join(words + [f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in options])


def as_pair(name: str, value: str) -> str:
    """Return the text of a metadata filter that matches exactly this value."""
    return f"{name}={value}" if _unquoted(value) == value else f'{name}="{value}"'


def parse_time(field: str, given: str, now: datetime) -> datetime:
    """Read an age or a time. A time with no offset is in UTC, as is every time that we print."""
    try:
        if (seconds := parse_span(given)) is not None:
            return now - timedelta(seconds=seconds)
        return _moment(given)
    except (ValueError, OverflowError):
        raise invalid(field, "must be an age such as 30m, 2h or 7d, or a time such as 2027-01-31T22:00Z") from None


def parse_expiry(given: str, now: datetime) -> datetime:
    """Read a span from now, or a time."""
    try:
        if (seconds := parse_span(given)) is not None:
            return now + timedelta(seconds=seconds)
        return _moment(given)
    except (ValueError, OverflowError):
        raise invalid("expires", "must be a span such as 12h or 90d, or a time such as 2027-01-31T22:00Z") from None


def _moment(given: str) -> datetime:
    moment = datetime.fromisoformat(given.strip().upper())
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _provider(connection: Connection, context: AdminContext, given: str) -> str:
    if context.only_accounts is not None:  # An error would tell which providers other accounts have.
        return given.strip().lower()
    return providers.known_name(connection, given, context.providers)


def _choices(field: str, given: list[str], choices: Sequence[str]) -> list[str]:
    return [_choice(field, word, choices) for words in given for word in words.split(",")]


def _choice(field: str, given: str, choices: Sequence[str]) -> str:
    if (word := given.strip().lower()) in choices:
        return word
    if field == "state" and word in list(RecipientState):
        raise invalid(field, f"{word} is the state of a recipient, so filter by recipient state")
    raise invalid(field, f"must be one of {', '.join(choices)}")


def _stream(connection: Connection, context: AdminContext, given: str, account: Account | None) -> str:
    name = checked_field("stream", parse_stream_name, given)
    if not streams.ever_existed(connection, name, [account.name] if account else context.only_accounts):
        where = f"of {account.name} " if account else ""
        raise NotFound(f"No stream {where}is named {name}. See `outboxd streams list`.")
    return name


def _address(given: str) -> str:
    return parse_address_or_domain(given.strip().removeprefix("mailto:"))


def _unquoted(given: str) -> str:
    """Drop the spaces around a word, and then its quotes. Quotes thus keep spaces that belong to the value."""
    word = given.strip()
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "\"'" else word


def _metadata(given: list[str]) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for pair in given:
        # The public API writes name:value, so that is taken too.
        name, separator, value = pair.partition("=" if "=" in pair else ":")
        name, value = _unquoted(name), _unquoted(value)
        if not (name and separator):
            raise invalid("metadata", "must be name=value, such as order=1042")
        if wanted.setdefault(name, value) != value:
            raise invalid("metadata", "names one key with two values, which no message has")
    return wanted
