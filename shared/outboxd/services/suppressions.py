"""Lets operators and API clients read and change an account's suppressed addresses."""

from collections.abc import Sequence

from sqlalchemy import Connection

from outboxd.delivery.results import CauseCode
from outboxd.errors import WrongState, invalid
from outboxd.mail.addresses import parse_address
from outboxd.mail.stream_names import parse_stream_name
from outboxd.services.authenticate import authenticate, authorize
from outboxd.store import audit, erased_addresses, suppressions
from outboxd.store.db import SEARCH, transaction
from outboxd.store.identity import streams
from outboxd.store.suppressions import NO_STREAM, NewSuppression, Suppression, SuppressionFilter


def parse_address_or_hash(given: str) -> str:
    """Read an entry's address as a list shows it, which for an erased person is a hash."""
    return given.strip() if erased_addresses.is_hash(given.strip()) else parse_address(given)


def parse_stream_filter(given: str) -> str:
    return NO_STREAM if given.strip() == NO_STREAM else parse_stream_name(given)


def require_stream(connection: Connection, account_id: int, stream: str | None) -> None:
    """Refuse a stream that the account does not have. A misspelt name would stop no mail."""
    if stream and not streams.find(connection, account_id, stream):
        raise invalid("stream", f"this account has no stream named {stream}")


def add(
    connection: Connection, actor: str, account_id: int, addresses: Sequence[str], cause: str, stream: str | None = None
) -> int:
    """Suppress addresses, in one stream or all. Return how many were not suppressed so already."""
    require_stream(connection, account_id, stream)
    entries = [NewSuppression(account_id, one, cause, CauseCode.MANUAL, stream=stream) for one in addresses]
    if added := suppressions.add(connection, entries):
        detail = {"account_id": account_id, "addresses": added} | _stream_detail(stream)
        audit.record(connection, actor, "suppression.add", cause, detail)
    return len(added)


def ensure(
    connection: Connection, actor: str, account_id: int, address: str, stream: str | None, cause: str
) -> Suppression:
    """Like `add`, for one address. Return its entry."""
    # A loop, because the entry that stopped the insert may be removed before it is read.
    while not (found := suppressions.search(connection, SuppressionFilter(account_id, address, stream or NO_STREAM))):
        add(connection, actor, account_id, [address], cause, stream)
    return found[0]


def add_imported(connection: Connection, actor: str, account_id: int, entries: Sequence[NewSuppression]) -> int:
    """Add entries that each have their own cause and stream. Return how many are new."""
    if added := len(suppressions.add(connection, entries)):
        audit.record(connection, actor, "suppression.import", detail={"account_id": account_id, "count": added})
    return added


@transaction(SEARCH)
def remove_matching(connection: Connection, actor: str, filters: SuppressionFilter, at_most: int, reason: str) -> int:
    """Lift the matching suppressions, and return how many. Lift none if there are more than the person was shown."""
    address = filters.address and erased_addresses.as_stored(connection, filters.account_id, filters.address)
    removed = suppressions.remove_matching(connection, filters)
    if removed > at_most:
        raise WrongState(f"{removed:,} suppressions match now, and you were shown {at_most:,}. None was lifted.")
    if removed:
        detail = filters._asdict() | {"address": address, "count": removed}
        given = {name: value for name, value in detail.items() if value is not None}
        audit.record(connection, actor, "suppression.remove", reason, given)
    return removed


def remove(
    connection: Connection,
    actor: str,
    account_id: int,
    addresses: Sequence[str],
    reason: str | None = None,
    stream: str | None = None,
) -> int:
    """Lift the addresses' entries for one stream, or else all of them. Return how many addresses had any.

    Mail that they stopped stays so until it is replayed.
    """
    removed = [suppressions.remove(connection, account_id, address, stream) for address in addresses]
    for entries in removed:
        for entry in entries:
            detail = {"account_id": account_id, "address": entry.address} | _stream_detail(entry.stream)
            audit.record(connection, actor, "suppression.remove", reason, detail)
    return sum(map(bool, removed))


def list_own(
    connection: Connection, secret_hash: bytes, address: str | None, stream: str | None, after: str, limit: int
) -> list[Suppression]:
    filters = SuppressionFilter(authenticate(connection, secret_hash).account_id, address, stream)
    return suppressions.search(connection, filters, after, limit)


def add_own(connection: Connection, secret_hash: bytes, address: str, stream: str | None, cause: str) -> Suppression:
    principal = authorize(connection, secret_hash)
    return ensure(connection, principal.actor, principal.account_id, address, stream, cause)


def remove_own(connection: Connection, secret_hash: bytes, address: str, stream: str | None) -> None:
    principal = authorize(connection, secret_hash)
    remove(connection, principal.actor, principal.account_id, [address], stream=stream)


def _stream_detail(stream: str | None) -> dict[str, str]:
    return {"stream": stream} if stream else {}
