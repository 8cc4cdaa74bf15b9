"""Creates the account and keys for `outboxd dev` and the benchmark."""

import secrets

from sqlalchemy import Connection

from outboxd.auth.principal import hash_secret
from outboxd.errors import NotFound, Unauthorized
from outboxd.store.identity import accounts, credentials, operators

SENDER, RECIPIENT = "outboxd@example.com", "you@example.com"


def new_key(connection: Connection, account_name: str) -> str:
    """Returns a new API key for the account, which is created if it does not exist."""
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
    """Returns the key of a new operator. Its name is random, to avoid clashes on a shared database."""
    return operators.create(connection, f"dev-{secrets.token_hex(2)}", operators.Role.OPERATOR, "outboxd dev").key


def is_valid_console_key(connection: Connection, key: str) -> bool:
    try:
        operators.authenticate(connection, key)
    except Unauthorized:
        return False
    return True
