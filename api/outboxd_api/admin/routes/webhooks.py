"""An account's webhook endpoints, and their deliveries. A path takes an endpoint's name or its ID."""

from uuid import UUID

from msgspec import Struct

from outboxd.oncall import webhook_deliveries
from outboxd.oncall.webhook_deliveries import DeliveryPage, DeliveryQuery, WebhookReplay
from outboxd.services import named_endpoints
from outboxd.services.named_endpoints import EndpointDefinition, SavedEndpoint
from outboxd.services.saved import Saved
from outboxd.store.webhooks import webhook_endpoints
from outboxd.store.webhooks.webhook_endpoints import Endpoint
from outboxd_api.admin.access import AsAdmin, AsOperator, AsViewer, OperatorAuth, VisibleAccount, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter
from outboxd_api.admin.parameters import Limit

router = ApiRouter("Webhooks")


class Replayed(Struct):
    replayed: int


@router.get("/accounts/{account}/webhooks")
@serves_limited_viewers
def list_endpoints(access: OperatorAuth, account: VisibleAccount) -> list[Endpoint]:
    """Only an admin is shown the path of a URL."""
    found = access.context.database.run(webhook_endpoints.list_all, account)
    return [named_endpoints.as_seen_by(access.operator, endpoint) for endpoint in found]


@router.get("/accounts/{account}/webhooks/{name}")
@serves_limited_viewers
def get_endpoint(access: OperatorAuth, account: VisibleAccount, name: str) -> Endpoint:
    """Only an admin is shown the path of the URL."""
    return named_endpoints.as_seen_by(access.operator, access.context.database.run(named_endpoints.get, account, name))


@router.put("/accounts/{account}/webhooks/{name}")
def put_endpoint(context: AsAdmin, account: str, name: str, body: EndpointDefinition) -> Saved[SavedEndpoint]:
    """Create the endpoint, or make it match. Every answer holds the signing secret, so a lost one loses nothing."""
    return named_endpoints.put(context.database, context.actor, account, name, body, context.webhook_networks)


@router.delete("/accounts/{account}/webhooks/{name}")
def delete_endpoint(context: AsAdmin, account: str, name: str) -> None:
    """Remove the endpoint. Its pending webhooks are never sent. It is safe to repeat."""
    context.database.run(named_endpoints.delete, context.actor, account, name)


@router.get("/accounts/{account}/webhooks/{name}/deliveries")
@serves_limited_viewers
def list_deliveries(
    context: AsViewer,
    account: VisibleAccount,
    name: str,
    query: DeliveryQuery,
    limit: Limit = 50,
    cursor: UUID | None = None,
) -> DeliveryPage:
    """The endpoint's webhooks, newest first."""
    return context.database.run(webhook_deliveries.page, account, name, query, limit, cursor)


@router.post("/accounts/{account}/webhooks/{name}/replay")
def replay_deliveries(context: AsOperator, account: str, name: str, body: WebhookReplay) -> Replayed:
    """Send webhooks again under their old IDs."""
    return Replayed(context.database.run(webhook_deliveries.replay, context.actor, account, name, body))
