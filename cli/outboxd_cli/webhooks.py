"""`outboxd webhooks`."""

from typing import Annotated, Literal
from uuid import UUID

import typer

from outboxd.config.urls import parse_url
from outboxd.delivery.webhook_events import WebhookType
from outboxd.errors import NotFound
from outboxd.services import webhooks
from outboxd.services.webhooks import EndpointSecret
from outboxd.store import audit
from outboxd.store.identity import accounts
from outboxd.store.webhooks import webhook_endpoints, webhook_queue
from outboxd.store.webhooks.webhook_queue import WebhookFilter
from outboxd_cli.connecting import actor, run
from outboxd_cli.options import checked
from outboxd_cli.terminal import AsJson, show, show_table

app = typer.Typer(no_args_is_help=True, help="Webhook endpoints, and the events that outboxd sends to them.")

MAX_ID = 2**31 - 1

EndpointId = Annotated[int, typer.Argument(metavar="ID", min=1, max=MAX_ID)]
EndpointOption = Annotated[int | None, typer.Option("--endpoint", metavar="ID", min=1, max=MAX_ID)]


def _types(given: list[str]) -> list[WebhookType]:
    try:
        return webhooks.parse_types(given)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--event") from None


@app.command()
def add(
    account: str,
    url: Annotated[str, typer.Argument(metavar="URL", parser=checked(parse_url))],
    event: Annotated[list[str] | None, typer.Option(metavar="TYPE", help=f"Default: {', '.join(WebhookType)}.")] = None,
    as_json: AsJson = False,
) -> None:
    """Register an endpoint, and show its signing secret once."""
    _show_secret(run(webhooks.add, actor(), account, url, _types(event or [])), as_json)


@app.command("list")
def list_endpoints(account: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List the endpoints, of one account or of all, with their backlogs."""
    found = run(webhook_endpoints.list_all, account and run(accounts.get_by_name, account).name)
    columns = {"ID": "id", "Account": "account", "State": "state", "Pending": "pending", "Last reply": "last_reply"}
    show_table(found, as_json, columns | {"Name": "name", "URL": "url", "Events": "types"})


@app.command()
def rotate(
    endpoint_id: EndpointId,
    overlap_hours: Annotated[int, typer.Option(min=0, max=720, help="How long the old secret also signs.")] = 24,
    as_json: AsJson = False,
) -> None:
    """Make a new signing secret."""
    _show_secret(run(webhooks.rotate, actor(), endpoint_id, overlap_hours * 3600), as_json)


@app.command()
def disable(endpoint_id: EndpointId) -> None:
    """Stop delivering, as an answer of 410 does. No new events are written for the endpoint."""
    _change("disable", endpoint_id)


@app.command()
def enable(endpoint_id: EndpointId) -> None:
    """Deliver again, starting now with the events that are due."""
    _change("enable", endpoint_id)


@app.command()
def remove(endpoint_id: EndpointId) -> None:
    """Forget an endpoint's URL and secret. Its pending events are never sent."""
    _change("remove", endpoint_id)


@app.command()
def events(
    endpoint_id: EndpointOption = None,
    message: Annotated[UUID | None, typer.Option(metavar="ID")] = None,
    state: Literal["pending", "delivered", "failed"] | None = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 50,
    as_json: AsJson = False,
) -> None:
    """List events, newest first."""
    selection = WebhookFilter(None, endpoint_id, str(message) if message else None, state)
    what = {"ID": "id", "Endpoint": "endpoint_id", "Type": "type", "Message": "message_id", "State": "state"}
    progress = {"Attempts": "attempts", "Next attempt": "next_attempt_at", "Last reply": "last_reply"}
    show_table(run(webhook_queue.search, selection, limit), as_json, what | progress)


@app.command()
def replay(
    ids: Annotated[list[UUID] | None, typer.Argument(metavar="[EVENT_ID]...")] = None,
    endpoint_id: EndpointOption = None,
    state: Annotated[
        Literal["pending", "delivered", "failed"] | None, typer.Option(help="With no IDs, the default is failed.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For the audit trail.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send events again under their old IDs: those named, or an endpoint's failed ones."""
    if not (ids or endpoint_id):
        raise typer.BadParameter("name some events, or an endpoint with --endpoint")
    named = [str(event_id) for event_id in ids] if ids else None
    selection = WebhookFilter(named, endpoint_id, None, state or (None if ids else "failed"))
    if not (count := run(webhooks.replay, actor(), selection, reason)):
        raise NotFound("No event of an enabled endpoint matches. See `outboxd webhooks list` and `events`.")
    show({"replayed": count}, as_json, f"Events due again: {count}.")


@app.command()
def confirmations(as_json: AsJson = False) -> None:
    """Show the links that Amazon SNS has sent to confirm a subscription. Open one to start its events."""
    found = run(audit.sns_confirmations)
    lines = [f"{one.provider}  {one.at:%Y-%m-%d %H:%M}Z  {one.link}" for one in found]
    show(found, as_json, "\n".join(lines) or "None in two days.")


def _change(verb: Literal["enable", "disable", "remove"], endpoint_id: int) -> None:
    run(webhooks.change, actor(), endpoint_id, verb)
    print(f"Endpoint {endpoint_id} is {verb}d.")


def _show_secret(endpoint: EndpointSecret, as_json: bool) -> None:
    show(
        endpoint,
        as_json,
        f"ID:     {endpoint.id}\nSecret: {endpoint.secret}\nSave the secret now. It cannot be shown again.",
    )
