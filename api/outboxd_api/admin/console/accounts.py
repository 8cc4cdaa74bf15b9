"""The console's list of accounts, and each account's page."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import QueryParams

from outboxd.errors import InvalidFields, OutboxdError, WrongState
from outboxd.oncall.context import AdminContext
from outboxd.services import accounts
from outboxd.services.accounts import LIST_PARSERS, AccountDefinition, AccountSettings
from outboxd.store.db import db_now
from outboxd.store.identity import credentials, oauth_clients, streams
from outboxd.store.identity.accounts import Account
from outboxd.store.webhooks import webhook_endpoints
from outboxd_api.admin import parameters
from outboxd_api.admin.access import Access, Form, SignedIn, require_admin, serves_limited_viewers
from outboxd_api.admin.console.rendering import PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)

# The sections of an account's page, in order. Each is templates/account/NAME.html, which gets the result as `rows`.
SECTIONS: dict[str, Callable[[AdminContext, Account], Any]] = {
    "settings": lambda context, account: None,
    "streams": lambda context, account: context.database.run(streams.list_all, account.id),
    "keys": lambda context, account: context.database.run(credentials.list_keys, account.name),
    "webhooks": lambda context, account: context.database.run(webhook_endpoints.list_all, account.name),
    "oauth_clients": lambda context, account: context.database.run(oauth_clients.list_all, account.name),
    "person": lambda context, account: None,
    "delete": lambda context, account: None,
}


@router.get("/accounts")
@serves_limited_viewers
def list_accounts(request: Request, access: SignedIn) -> Response:
    return _list_page(request, access)


@router.post("/accounts")
def create_account(request: Request, access: SignedIn, form: Form) -> Response:
    context, name = require_admin(access), form.get("name", "")
    try:
        account = context.database.run(
            accounts.create, context.actor, name, AccountSettings(sender=form.get("sender", ""))
        )
    except (InvalidFields, WrongState) as error:
        return _list_page(request, access, error)
    return redirect(parameters.account_path(account.name))


@router.get("/accounts/{name}")
@serves_limited_viewers
def show_account(request: Request, access: SignedIn, name: str) -> Response:
    return account_page(request, access, name)


@router.post("/accounts/{name}/settings")
def save_settings(request: Request, access: SignedIn, form: Form, name: str) -> Response:
    context = require_admin(access)
    context.database.run(context.account, name)  # An old page must not bring a deleted account back.
    try:
        context.database.run(accounts.put, context.actor, name, _definition(form))
    except InvalidFields as error:
        return account_page(request, access, name, error, "settings")
    return redirect(parameters.link(parameters.account_path(name), saved=1))


def account_page(
    request: Request, access: Access, name: str, error: OutboxdError | None = None, failed: str = ""
) -> Response:
    """Render an account's page. If a form was refused, `failed` names its section, which keeps what was typed."""
    context = access.context
    account = context.database.run(context.account, name)
    sections = {section: read(context, account) for section, read in SECTIONS.items()}
    path, now = parameters.account_path(name), context.database.run(db_now)
    return render(request, "account", error, account=account, path=path, sections=sections, now=now, failed=failed)


def back_to_section(account: str, section: str) -> Response:
    return redirect(f"{parameters.account_path(account)}#{section}")


def _list_page(request: Request, access: Access, error: OutboxdError | None = None) -> Response:
    found = access.context.database.run(access.context.accounts)
    return render(request, "accounts", error, accounts=found)


def _definition(form: QueryParams) -> AccountDefinition:
    """Read the settings form, where a list has one entry on each line."""
    given: dict[str, Any] = {name: form[name].strip() for name in AccountDefinition.__struct_fields__ if name in form}
    for name in LIST_PARSERS.keys() & given.keys():
        given[name] = [line for line in given[name].splitlines() if line.strip()]
    return parameters.convert({name: value for name, value in given.items() if value}, AccountDefinition)
