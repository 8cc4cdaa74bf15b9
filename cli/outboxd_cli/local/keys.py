"""Creates the account and keys for `outboxd dev` and the benchmark."""

import secrets

from sqlalchemy import Connection

from outboxd.auth.secrets import hash_secret
from outboxd.errors import NotFound, Unauthorized
from outboxd.services import accounts, keys, operators
from outboxd.services.authenticate import authenticate
from outboxd.store.identity.accounts import get_by_name
from outboxd.store.identity.operators import Role

SENDER, RECIPIENT = "outboxd@example.com", "you@example.com"
ACTOR = "outboxd dev"


def new_key(connection: Connection, account_name: str) -> str:
    """Returns a new API key for the account, which is created if it does not exist."""
    try:
        get_by_name(connection, account_name)
    except NotFound:
        accounts.create(connection, ACTOR, account_name, {"sender": SENDER, "notify": [RECIPIENT]})
    return keys.create(connection, ACTOR, account_name, "default").key


def is_valid_key(connection: Connection, key: str) -> bool:
    try:
        authenticate(connection, hash_secret(key))
    except Unauthorized:
        return False
    return True


def new_console_key(connection: Connection) -> str:
    """Returns the key of a new operator. Its name is random, to avoid clashes on a shared database."""
    return operators.create(connection, ACTOR, f"dev-{secrets.token_hex(2)}", Role.ADMIN).key


def is_valid_console_key(connection: Connection, key: str) -> bool:
    try:
        operators.authenticate(connection, key)
    except Unauthorized:
        return False
    return True
