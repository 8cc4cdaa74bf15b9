"""An account's suppressions."""

from fastapi import Request
from msgspec import Struct, structs

from outboxd.errors import checked_field, require_text
from outboxd.mail.addresses import parse_address
from outboxd.mail.headers import check_one_line
from outboxd.mail.stream_names import parse_stream_name
from outboxd.oncall import suppression_list
from outboxd.oncall.suppression_list import Selection
from outboxd.services import suppressions
from outboxd.store.suppressions import Suppression
from outboxd_api.admin.access import AsOperator, AsViewer, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter
from outboxd_api.admin.parameters import Limit

router = ApiRouter("Suppressions")


class SuppressionQuery(Struct, forbid_unknown_fields=True):
    address: str | None = None
    stream: str | None = None
    cause: str | None = None
    since: str | None = None
    until: str | None = None


class SuppressionList(Struct):
    suppressions: list[Suppression]
    next_cursor: str | None
    total: int


class SuppressionRequest(Struct, forbid_unknown_fields=True):
    address: str
    stream: str | None = None
    cause: str = "added by an operator"


class Removal(Struct, forbid_unknown_fields=True):
    stream: str | None = None
    reason: str | None = None


@router.get("/accounts/{name}/suppressions")
@serves_limited_viewers
def list_suppressions(
    context: AsViewer, name: str, query: SuppressionQuery, limit: Limit = 100, cursor: str = ""
) -> SuppressionList:
    """In order of address and stream. The stream `-` selects the entries that stop all of the account's mail."""
    selection = Selection(context.database.run(context.account, name).name, **structs.asdict(query))
    page = context.database.run(suppression_list.page, selection, cursor, limit)
    return SuppressionList(page.entries, page.next_after, page.seen.count)


@router.post("/accounts/{name}/suppressions")
def add_suppression(context: AsOperator, name: str, body: SuppressionRequest) -> Suppression:
    """Stop one stream's mail to an address, or else all of the account's. It is safe to repeat."""
    address = checked_field("address", parse_address, body.address)
    stream = checked_field("stream", parse_stream_name, body.stream) if body.stream else None
    cause = checked_field("cause", check_one_line, require_text("cause", body.cause))
    account_id = context.database.run(context.account, name).id
    return context.database.run(suppressions.ensure, context.actor, account_id, address, stream, cause)


@router.delete("/accounts/{name}/suppressions/{address:path}")
def remove_suppression(context: AsOperator, name: str, address: str, query: Removal, request: Request) -> None:
    """Lift an address's entry for one stream, or else all of its entries. It is safe to repeat."""
    address = checked_field("address", suppressions.parse_address_or_hash, address)
    stream = request.query_params.get("stream")  # `query` drops a blank one, which would then lift every entry.
    stream = None if stream is None else checked_field("stream", suppressions.parse_stream_filter, stream)
    reason = query.reason and require_text("reason", query.reason)
    account_id = context.database.run(context.account, name).id
    context.database.run(suppressions.remove, context.actor, account_id, [address], reason, stream)
