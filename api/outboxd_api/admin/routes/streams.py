"""An account's streams."""

from outboxd.services import streams
from outboxd.services.saved import Saved
from outboxd.services.streams import StreamDefinition
from outboxd.store.identity.streams import Stream
from outboxd_api.admin.access import AsAdmin, AsViewer, VisibleAccount, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter

router = ApiRouter("Streams")


@router.get("/accounts/{account}/streams")
@serves_limited_viewers
def list_streams(context: AsViewer, account: VisibleAccount) -> list[Stream]:
    return context.database.run(streams.list_streams, account)


@router.get("/accounts/{account}/streams/{name}")
@serves_limited_viewers
def get_stream(context: AsViewer, account: VisibleAccount, name: str) -> Stream:
    return context.database.run(streams.get, account, name)


@router.put("/accounts/{account}/streams/{name}")
def put_stream(context: AsAdmin, account: str, name: str, body: StreamDefinition) -> Saved[Stream]:
    """Create the stream, or replace all of its settings. A repeat changes nothing."""
    return context.database.run(streams.put, context.actor, account, name, body)


@router.delete("/accounts/{account}/streams/{name}")
def delete_stream(context: AsAdmin, account: str, name: str) -> None:
    """Refuse new mail for the stream. The mail that it has is still sent, on its route. It is safe to repeat."""
    context.database.run(streams.delete, context.actor, account, name)
