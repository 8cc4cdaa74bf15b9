"""An account and keys to try things with."""

import secrets

from sqlalchemy import Connection

from outboxd.auth.principal import hash_secret
from outboxd.errors import NotFound, Unauthorized
from outboxd.store.identity import accounts, credentials, operators

SENDER, RECIPIENT = "outboxd@example.com", "you@example.com"


def new_key(connection: Connection, account_name: str) -> str:
    """Creates the account too, if need be."""
    try:
        account = accounts.get_by_name(connection, account_name)
    except NotFound:
        account = accounts.create(connection, account_name, {"sender": SENDER, "notify": [RECIPIENT]})
    return credentials.create_key(connection, account.id, "default").key


def is_valid_key(connection: Connection, key: str) -> bool:
    try:
        credentials.authenticate(connection, hash_secret(key))
    except Unauthorized:
        return False
    return True


def new_console_key(connection: Connection) -> str:
    """Under a name of its own, so that on a shared database it displaces nobody."""
    return operators.create(connection, f"dev-{secrets.token_hex(2)}", operators.Role.OPERATOR, "outboxd dev").key


def is_valid_console_key(connection: Connection, key: str) -> bool:
    try:
        operators.authenticate(connection, key)
    except Unauthorized:
        return False
    return True
