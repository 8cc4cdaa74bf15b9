"""Checks an API key or a browser token."""

from sqlalchemy import Connection

from outboxd.auth.principal import Principal
from outboxd.errors import Unauthorized, Unavailable
from outboxd.store.identity import credentials


def authenticate(connection: Connection, secret_hash: bytes) -> Principal:
    """Return the credential's principal, or raise Unauthorized. This is enough for a read; a write must `authorize`."""
    return require_valid(credentials.find(connection, secret_hash))


def authorize(connection: Connection, secret_hash: bytes) -> Principal:
    """Like `authenticate`, and make any revoke of the credential wait until this transaction ends."""
    if principal := credentials.lock(connection, [secret_hash]).get(secret_hash):
        return require_valid(principal)
    authenticate(connection, secret_hash)
    raise Unavailable("This credential is being changed.")


def require_valid(principal: Principal | None) -> Principal:
    if not (principal and principal.valid) or principal.has_expired():
        raise Unauthorized("This credential is unknown, revoked or expired.")
    return principal
