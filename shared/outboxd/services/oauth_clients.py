"""Maps OAuth clients to accounts, and disables them."""

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.auth.names import parse_name
from outboxd.errors import NotFound, WrongState, checked_field
from outboxd.services.saved import Saved
from outboxd.store import audit
from outboxd.store.identity import accounts, credentials, oauth_clients
from outboxd.store.identity.oauth_clients import OAuthClient


class OAuthClientDefinition(Struct, forbid_unknown_fields=True):
    """`client` shares the scope of that client's API keys. `subject` is the `sub` of this client's own tokens, if
    that is not its ID. Without `enabled`, a new client is enabled and an existing one stays as it is.
    """

    client: str | None = None
    subject: str | None = None
    send_only: bool = False
    enabled: bool | None = None


def put(
    connection: Connection, actor: str, account: str, client_id: str, wanted: OAuthClientDefinition
) -> Saved[OAuthClient]:
    """Add a client to an account, or replace its settings. A repeat changes nothing."""
    client_id = checked_field("client_id", _parse_identifier, client_id)
    subject = client_id if wanted.subject is None else checked_field("subject", _parse_identifier, wanted.subject)
    # No key's client has a colon in its name, so the default scope is this client's alone.
    own_scope = f"oauth:{client_id}"
    client = (
        own_scope if wanted.client in (None, own_scope) else checked_field("client", parse_name, wanted.client or "")
    )
    account_id = accounts.lock(connection, account).id
    old = oauth_clients.find(connection, client_id)
    if old and old.account != account:
        raise _taken(client_id)
    if not old or (old.client, old.subject) != (client, subject):
        # A new credential, so that nothing commits in the old scope once this returns.
        if old:
            oauth_clients.delete(connection, client_id)
        scope_id = credentials.ensure_scope(connection, account_id, client)
        if not oauth_clients.insert(connection, client_id, subject, scope_id, wanted.send_only):
            raise _taken(client_id)
        if old and not old.enabled:
            oauth_clients.set_enabled(connection, client_id, False)
    elif old.send_only != wanted.send_only:
        oauth_clients.set_send_only(connection, client_id, wanted.send_only)
    if get(connection, account, client_id) != old:
        detail = {"account": account, "client_id": client_id, "client": client, "subject": subject}
        action = "oauth_client.update" if old else "oauth_client.create"
        audit.record(connection, actor, action, detail=detail | {"send_only": wanted.send_only})
    if wanted.enabled is not None:
        set_enabled(connection, actor, account, client_id, wanted.enabled)
    return Saved(get(connection, account, client_id), created=not old)


def add(connection: Connection, actor: str, account: str, client_id: str, wanted: OAuthClientDefinition) -> OAuthClient:
    """Like `put`, but refuse to change a client that exists."""
    saved = put(connection, actor, account, client_id, wanted)
    if not saved.created:
        raise WrongState(f"The OAuth client {saved.value.client_id} exists. To change it, remove it first.")
    return saved.value


def get(connection: Connection, account: str, client_id: str) -> OAuthClient:
    client_id = checked_field("client_id", _parse_identifier, client_id)
    if (found := oauth_clients.find(connection, client_id)) and found.account == account:
        return found
    raise not_found(account, client_id)


def not_found(account: str, client_id: str) -> NotFound:
    return NotFound(f"The account {account} has no OAuth client {client_id}. See `outboxd oauth-clients list`.")


def set_enabled(connection: Connection, actor: str, account: str, client_id: str, enabled: bool) -> None:
    """Disabling waits for the writes of the client and its users, so none commits afterwards."""
    accounts.lock(connection, account)
    if (found := get(connection, account, client_id)).enabled != enabled:
        oauth_clients.set_enabled(connection, found.client_id, enabled)
        action = "oauth_client.enable" if enabled else "oauth_client.disable"
        audit.record(connection, actor, action, detail={"account": account, "client_id": found.client_id})


def remove(connection: Connection, actor: str, account: str, client_id: str) -> bool:
    """Disable a client and forget it. Its messages stay, and it finds them again if it is added as before.

    Return False if there is no such client. One of another account is an error, because its tokens still work.
    """
    accounts.lock(connection, account)
    if not oauth_clients.find(connection, checked_field("client_id", _parse_identifier, client_id)):
        return False
    found = get(connection, account, client_id)
    oauth_clients.delete(connection, found.client_id)
    audit.record(connection, actor, "oauth_client.remove", detail={"account": account, "client_id": found.client_id})
    return True


def _parse_identifier(given: str) -> str:
    if not (0 < len(identifier := given.strip()) <= 255 and identifier.isprintable()):
        raise ValueError("use 1 to 255 printable characters")
    return identifier


def _taken(client_id: str) -> WrongState:
    return WrongState(f"The OAuth client {client_id} belongs to another account. Remove it there first.")
