"""Lets operators and API clients read and change an account's suppressed addresses."""

from collections.abc import Sequence

from sqlalchemy import Connection

from outboxd.delivery.results import CauseCode
from outboxd.services.authenticate import authenticate, authorize
from outboxd.store import audit, suppressions
from outboxd.store.suppressions import NewSuppression, Suppression


def add(connection: Connection, actor: str, account_id: int, addresses: Sequence[str], cause: str) -> int:
    """Suppress addresses, and return how many were not suppressed already."""
    added = suppressions.add(
        connection, [NewSuppression(account_id, one, cause, CauseCode.MANUAL) for one in addresses]
    )
    if added:
        audit.record(connection, actor, "suppression.add", cause, {"account_id": account_id, "addresses": addresses})
    return added


def remove(connection: Connection, actor: str, account_id: int, addresses: Sequence[str]) -> int:
    """Lift suppressions, and return how many there were. Mail that they stopped stays so until it is replayed."""
    removed = [address for address in addresses if suppressions.remove(connection, account_id, address)]
    for address in removed:
        audit.record(connection, actor, "suppression.remove", detail={"account_id": account_id, "address": address})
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
