"""An account's OAuth clients. A client's ID may be a URL, so it takes the rest of the path."""

from outboxd.services import oauth_clients
from outboxd.services.oauth_clients import OAuthClientDefinition
from outboxd.services.saved import Saved
from outboxd.store.identity.oauth_clients import OAuthClient, list_all
from outboxd_api.admin.access import AsAdmin, AsViewer, VisibleAccount, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter

router = ApiRouter("OAuth clients")


@router.get("/accounts/{account}/oauth-clients")
@serves_limited_viewers
def list_oauth_clients(context: AsViewer, account: VisibleAccount) -> list[OAuthClient]:
    return context.database.run(list_all, account)


@router.get("/accounts/{account}/oauth-clients/{client_id:path}")
@serves_limited_viewers
def get_oauth_client(context: AsViewer, account: VisibleAccount, client_id: str) -> OAuthClient:
    return context.database.run(oauth_clients.get, account, client_id)


@router.put("/accounts/{account}/oauth-clients/{client_id:path}")
def put_oauth_client(context: AsAdmin, account: str, client_id: str, body: OAuthClientDefinition) -> Saved[OAuthClient]:
    """Let a client's access tokens act for the account, or replace its settings. A repeat changes nothing."""
    return context.database.run(oauth_clients.put, context.actor, account, client_id, body)


@router.delete("/accounts/{account}/oauth-clients/{client_id:path}")
def remove_oauth_client(context: AsAdmin, account: str, client_id: str) -> None:
    """Once this returns, the client's tokens can post nothing more. Its messages stay. It is safe to repeat."""
    context.database.run(oauth_clients.remove, context.actor, account, client_id)
