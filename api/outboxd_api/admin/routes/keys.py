"""An account's API keys. A path takes a key's name or its ID."""

from outboxd.services import keys
from outboxd.services.keys import KeyDefinition, SavedKey
from outboxd.services.saved import Saved
from outboxd.store.identity import credentials
from outboxd.store.identity.credentials import ApiKey
from outboxd_api.admin.access import AsAdmin, AsViewer, VisibleAccount, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter

router = ApiRouter("Keys")


@router.get("/accounts/{account}/keys")
@serves_limited_viewers
def list_keys(context: AsViewer, account: VisibleAccount) -> list[ApiKey]:
    """All of the account's keys, revoked ones included."""
    return context.database.run(credentials.list_keys, account)


@router.get("/accounts/{account}/keys/{name}")
@serves_limited_viewers
def get_key(context: AsViewer, account: VisibleAccount, name: str) -> ApiKey:
    return context.database.run(keys.get, account, name)


@router.put("/accounts/{account}/keys/{name}")
def put_key(context: AsAdmin, account: str, name: str, body: KeyDefinition) -> Saved[SavedKey]:
    """Create the key, or change its expiry. A secret that outboxd makes is only in the answer with status 201."""
    return context.database.run(keys.put, context.actor, account, name, body)


@router.delete("/accounts/{account}/keys/{name}")
def delete_key(context: AsAdmin, account: str, name: str) -> None:
    """Revoke the key and its browser tokens. It is safe to repeat."""
    context.database.run(keys.delete, context.actor, account, name)
