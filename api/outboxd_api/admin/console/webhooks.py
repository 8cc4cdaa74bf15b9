"""A webhook endpoint's page, with its deliveries, and the forms that change an endpoint."""

from uuid import UUID

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from outboxd.auth import signatures
from outboxd.errors import InvalidFields, OutboxdError, WrongState, invalid
from outboxd.oncall import webhook_deliveries
from outboxd.oncall.context import AdminContext
from outboxd.oncall.webhook_deliveries import DeliveryQuery, WebhookReplay
from outboxd.services import named_endpoints
from outboxd.services.named_endpoints import EndpointDefinition, SavedEndpoint
from outboxd.store.db import db_now
from outboxd.store.webhooks.webhook_queue import WebhookState
from outboxd_api.admin import parameters
from outboxd_api.admin.access import Access, Form, SignedIn, require_admin, require_operator, serves_limited_viewers
from outboxd_api.admin.console import form_secrets
from outboxd_api.admin.console.accounts import account_page, back_to_section
from outboxd_api.admin.console.rendering import PageRoute, redirect, render

router = APIRouter(route_class=PageRoute, prefix="/accounts/{account}/webhooks")

PAGE = 50


@router.post("")
def add_endpoint(request: Request, access: SignedIn, form: Form, account: str) -> Response:
    context, name = require_admin(access), form.get("name", "")
    secret = signatures.new_secret(form_secrets.entropy(request, form))
    try:
        context.database.run(named_endpoints.require_free, account, name, secret)
        endpoint = _put(context, account, name, form, secret)
    except (InvalidFields, WrongState) as error:
        return account_page(request, access, account, error, "webhooks")
    return _show_secret(request, account, endpoint.id, secret)


@router.get("/{endpoint_id}")
@serves_limited_viewers
def show_endpoint(
    request: Request,
    access: SignedIn,
    account: str,
    endpoint_id: int,
    state: WebhookState | None = None,
    cursor: UUID | None = None,
) -> Response:
    return _page(request, access, account, endpoint_id, state, cursor)


@router.post("/{endpoint_id}/settings")
def save_endpoint(request: Request, access: SignedIn, form: Form, account: str, endpoint_id: int) -> Response:
    context = require_admin(access)
    context.database.run(named_endpoints.get, account, str(endpoint_id))
    try:
        _put(context, account, str(endpoint_id), form)
    except InvalidFields as error:
        return _page(request, access, account, endpoint_id, error=error)
    return redirect(parameters.link(_path(account, endpoint_id), saved=1))


@router.post("/{endpoint_id}/rotate")
def rotate_secret(request: Request, access: SignedIn, form: Form, account: str, endpoint_id: int) -> Response:
    context, secret = require_admin(access), signatures.new_secret(form_secrets.entropy(request, form))
    context.database.run(named_endpoints.rotate, context.actor, account, str(endpoint_id), secret)
    return _show_secret(request, account, endpoint_id, secret)


@router.post("/{endpoint_id}/remove")
def remove_endpoint(access: SignedIn, _: Form, account: str, endpoint_id: int) -> Response:
    context = require_admin(access)
    context.database.run(named_endpoints.delete, context.actor, account, str(endpoint_id))
    return back_to_section(account, "webhooks")


@router.post("/{endpoint_id}/replay")
def replay_deliveries(access: SignedIn, form: Form, account: str, endpoint_id: int) -> Response:
    context, wanted = require_operator(access), parameters.read(form, WebhookReplay)
    count = context.database.run(webhook_deliveries.replay, context.actor, account, str(endpoint_id), wanted)
    return redirect(parameters.link(_path(account, endpoint_id), replayed=str(count)))


def _put(context: AdminContext, account: str, name: str, form: QueryParams, secret: str | None = None) -> SavedEndpoint:
    if "types" not in form:
        raise invalid("types", "choose at least one")
    definition = EndpointDefinition(form.get("url", ""), form.getlist("types"), "enabled" in form, secret)
    return named_endpoints.put(
        context.database, context.actor, account, name, definition, context.webhook_networks
    ).value


def _page(
    request: Request,
    access: Access,
    account: str,
    endpoint_id: int,
    state: WebhookState | None = None,
    cursor: UUID | None = None,
    error: OutboxdError | None = None,
) -> Response:
    read = access.context.database.run
    read(access.context.account, account)
    return render(
        request,
        "endpoint",
        error,
        endpoint=named_endpoints.as_seen_by(access.operator, read(named_endpoints.get, account, str(endpoint_id))),
        page=read(webhook_deliveries.page, account, str(endpoint_id), DeliveryQuery(state), PAGE, cursor),
        path=_path(account, endpoint_id),
        state=state,
        now=read(db_now),
    )


def _show_secret(request: Request, account: str, endpoint_id: int, secret: str) -> Response:
    title = f"The signing secret of endpoint {endpoint_id}"
    return render(request, "secret", title=title, secret=secret, back=_path(account, endpoint_id))


def _path(account: str, endpoint_id: int) -> str:
    return f"{parameters.account_path(account)}/webhooks/{endpoint_id}"
