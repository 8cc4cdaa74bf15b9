"""Manages the people who may use the console and the admin API, and signs them in."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.auth.names import parse_name
from outboxd.auth.secrets import hash_secret, new_secret
from outboxd.errors import NotFound, Unauthorized, WrongState, checked_field, invalid
from outboxd.store import audit
from outboxd.store.identity import accounts, operators
from outboxd.store.identity.operators import Operator, Role

SESSION_SECONDS = 12 * 3600


class NewOperator(Struct):
    name: str
    role: Role
    key: str


def create(connection: Connection, actor: str, name: str, role: Role, only: Collection[str] = ()) -> NewOperator:
    """Create an operator's key. `only` names the accounts to which a viewer is limited."""
    if only and role != Role.VIEWER:
        raise invalid("account", "only a viewer can be limited to some accounts")
    limit = sorted({accounts.get_by_name(connection, account.strip()).name for account in only}) or None
    name, key = checked_field("name", parse_name, name), new_secret("obo")
    if not operators.insert(connection, name, role, hash_secret(key), limit):
        raise WrongState(f"An operator named {name} exists. To replace the key, revoke it first.")
    detail = {"operator": name, "role": role} | ({"accounts": limit} if limit else {})
    audit.record(connection, actor, "operator.create", detail=detail)
    return NewOperator(name, role, key)


def revoke(connection: Connection, actor: str, name: str) -> None:
    """Revoke an operator's key, which also ends their sessions."""
    if not operators.revoke(connection, name):
        raise NotFound(f"No current operator is named {name}. See `outboxd operators list`.")
    audit.record(connection, actor, "operator.revoke", detail={"operator": name})


def authenticate(connection: Connection, key: str) -> Operator:
    if operator := operators.find_by_key(connection, hash_secret(key)):
        return operator
    raise Unauthorized("This is not the key of a current operator. Make one with `outboxd operators create`.")


def sign_in(connection: Connection, key: str) -> str:
    """Open a console session, and return its secret."""
    operator, session = authenticate(connection, key), new_secret("obs")
    operators.open_session(connection, hash_secret(key), hash_secret(session), SESSION_SECONDS)
    audit.record(connection, operator.actor, "console.sign_in")
    return session
