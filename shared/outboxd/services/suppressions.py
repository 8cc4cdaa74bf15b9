"""Lets operators and API clients read and change an account's suppressed addresses."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from outboxd.delivery.results import CauseCode
from outboxd.errors import WrongState
from outboxd.services.authenticate import authenticate, authorize
from outboxd.store import audit, suppressions
from outboxd.store.db import SEARCH, transaction
from outboxd.store.suppressions import NewSuppression, Suppression, SuppressionFilter


def add(connection: Connection, actor: str, account_id: int, addresses: Sequence[str], cause: str) -> int:
    """Suppress addresses, and return how many were not suppressed already."""
    added = suppressions.add(
        connection, [NewSuppression(account_id, one, cause, CauseCode.MANUAL) for one in addresses]
    )
    if added:
        audit.record(connection, actor, "suppression.add", cause, {"account_id": account_id, "addresses": added})
    return len(added)


def add_imported(connection: Connection, actor: str, account_id: int, causes: Mapping[str, str]) -> int:
    """Suppress addresses, each with its own cause. Return how many were not suppressed already."""
    entries = [NewSuppression(account_id, address, cause, CauseCode.MANUAL) for address, cause in causes.items()]
    if added := len(suppressions.add(connection, entries)):
        audit.record(connection, actor, "suppression.import", detail={"account_id": account_id, "count": added})
    return added


@transaction(SEARCH)
def remove_matching(connection: Connection, actor: str, filters: SuppressionFilter, at_most: int, reason: str) -> int:
    """Lift the matching suppressions, and return how many. Lift none if there are more than the person was shown."""
    removed = suppressions.remove_matching(connection, filters)
    if removed > at_most:
        raise WrongState(f"{removed:,} suppressions match now, and you were shown {at_most:,}. None was lifted.")
    if removed:
        detail = {name: value for name, value in filters._asdict().items() if value is not None} | {"count": removed}
        audit.record(connection, actor, "suppression.remove", reason, detail)
    return removed


def remove(
    connection: Connection, actor: str, account_id: int, addresses: Sequence[str], reason: str | None = None
) -> int:
    """Lift suppressions, and return how many there were. Mail that they stopped stays so until it is replayed."""
    removed = [address for address in addresses if suppressions.remove(connection, account_id, address)]
    for address in removed:
        audit.record(connection, actor, "suppression.remove", reason, {"account_id": account_id, "address": address})
    return len(removed)


def list_own(
    connection: Connection, secret_hash: bytes, address: str | None, after: str, limit: int
) -> list[Suppression]:
    return suppressions.search(connection, authenticate(connection, secret_hash).account_id, address, after, limit)


def add_own(connection: Connection, secret_hash: bytes, address: str, cause: str) -> Suppression:
    """Suppress an address for the credential's account, and return its entry."""
    principal = authorize(connection, secret_hash)
    # A loop, because the entry that stopped the insert may be removed before it is read.
    while not (found := suppressions.search(connection, principal.account_id, address)):
        add(connection, principal.actor, principal.account_id, [address], cause)
    return found[0]


def remove_own(connection: Connection, secret_hash: bytes, address: str) -> None:
    principal = authorize(connection, secret_hash)
    remove(connection, principal.actor, principal.account_id, [address])
