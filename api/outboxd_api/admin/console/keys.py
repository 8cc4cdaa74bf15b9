"""The forms for API keys on an account's page."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct
from starlette.datastructures import QueryParams

from outboxd.auth.secrets import new_secret
from outboxd.errors import InvalidFields, WrongState
from outboxd.oncall.filters import parse_expiry
from outboxd.services import keys
from outboxd.services.keys import KeyDefinition
from outboxd_api.admin import parameters
from outboxd_api.admin.access import Form, SignedIn, require_admin
from outboxd_api.admin.console import form_secrets
from outboxd_api.admin.console.accounts import account_page, back_to_section
from outboxd_api.admin.console.rendering import PageRoute, render

router = APIRouter(route_class=PageRoute, prefix="/accounts/{account}/keys")


class _Shown(Struct):
    shown_at: Annotated[datetime, Meta(tz=True)]


@router.post("")
def create_key(request: Request, access: SignedIn, form: Form, account: str) -> Response:
    context, secret = require_admin(access), new_secret("obx", form_secrets.entropy(request, form))
    definition = KeyDefinition(form.get("client", "").strip() or "default", "send_only" in form, key=secret)
    try:
        definition.expires_at = _expiry(form)
        key = context.database.run(keys.put, context.actor, account, form.get("name", ""), definition).value
    except (InvalidFields, WrongState) as error:
        return account_page(request, access, account, error, "keys")
    back = parameters.account_path(account)
    return render(request, "secret", title=f"The key {key.name} of {account}", secret=secret, back=f"{back}#keys")


@router.post("/{name}/revoke")
def revoke_key(access: SignedIn, _: Form, account: str, name: str) -> Response:
    context = require_admin(access)
    context.database.run(keys.delete, context.actor, account, name)
    return back_to_section(account, "keys")


def _expiry(form: QueryParams) -> datetime | None:
    """A span counts from when the form was shown, so that a repeat of the form asks for the same time."""
    if not (given := form.get("expires", "").strip()):
        return None
    return parse_expiry(given, parameters.convert(dict(form), _Shown).shown_at)
