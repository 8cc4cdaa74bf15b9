"""The forms for OAuth clients on an account's page."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from outboxd.errors import InvalidFields, WrongState
from outboxd.services import oauth_clients
from outboxd.services.oauth_clients import OAuthClientDefinition
from outboxd_api.admin.access import Form, SignedIn, require_admin
from outboxd_api.admin.console.accounts import account_page, back_to_section
from outboxd_api.admin.console.rendering import PageRoute

router = APIRouter(route_class=PageRoute, prefix="/accounts/{name}/oauth-clients")


@router.post("")
def add_client(request: Request, access: SignedIn, form: Form, name: str) -> Response:
    context = require_admin(access)
    client, subject = (form.get(field, "").strip() or None for field in ("client", "subject"))
    wanted = OAuthClientDefinition(client, subject, send_only="send_only" in form)
    try:
        context.database.run(oauth_clients.add, context.actor, name, form.get("client_id", ""), wanted)
    except (InvalidFields, WrongState) as error:
        return account_page(request, access, name, error, "oauth_clients")
    return back_to_section(name, "oauth-clients")


@router.post("/{change}")
def change_client(
    access: SignedIn, _: Form, name: str, change: Literal["enable", "disable", "remove"], client_id: str
) -> Response:
    context = require_admin(access)
    if change == "remove":
        context.database.run(oauth_clients.remove, context.actor, name, client_id)
    else:
        context.database.run(oauth_clients.set_enabled, context.actor, name, client_id, change == "enable")
    return back_to_section(name, "oauth-clients")
