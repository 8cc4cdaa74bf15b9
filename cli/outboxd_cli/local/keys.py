"""An account and a key to try things with."""

from sqlalchemy import Connection

from outboxd.callers import hash_secret
from outboxd.errors import NotFound, Unauthorized
from outboxd.store import accounts, credentials

SENDER, RECIPIENT = "outboxd@example.com", "you@example.com"


def new_key(connection: Connection, account_name: str) -> str:
    """Creates the account too, if need be."""
    try:
        account = accounts.named(connection, account_name)
    except NotFound:
        account = accounts.create(connection, account_name, {"sender": SENDER, "notify": [RECIPIENT]})
    return credentials.create_key(connection, account.id, "default").key


def is_valid(connection: Connection, key: str) -> bool:
    try:
        credentials.authenticate(connection, hash_secret(key))
    except Unauthorized:
        return False
    return True
