"""Identifies the operator. The admin API takes only a key, so a page cannot call it with the console's cookie."""

import hashlib
import hmac
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.datastructures import QueryParams

from outboxd.auth.secrets import hash_secret
from outboxd.config.issuers import SsoSettings
from outboxd.errors import Forbidden, NotFound, Unauthorized
from outboxd.oncall.context import AdminContext
from outboxd.services import operators, sso
from outboxd.store.identity.operators import Operator, find_by_session
from outboxd_api.http.bearer import bearer_secret
from outboxd_api.http.bodies import MEGABYTE, Body

COOKIE = "outboxd_session"

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class SignedOut(Unauthorized):
    pass


class Access(NamedTuple):
    context: AdminContext
    operator: Operator
    csrf_token: str = ""
    page: str = ""  # The address that forms on this page return to.


def shared_context(request: Request) -> AdminContext:
    context: AdminContext = request.scope["state"]["context"]
    return context


def sso_settings(request: Request) -> SsoSettings | None:
    settings: SsoSettings | None = request.scope["state"]["sso"]
    return settings


def serves_limited_viewers(endpoint: Endpoint) -> Endpoint:
    """Mark a route that shows only what `context.only_accounts` allows. Every other route refuses a limited viewer."""
    endpoint.__dict__["serves_limited_viewers"] = True
    return endpoint


def _admit(request: Request, operator: Operator, csrf_token: str = "") -> Access:
    request.scope["log"]["role"] = operator.role
    context = shared_context(request)._replace(actor=operator.actor, only_accounts=operator.accounts)
    request.scope["access"] = access = Access(context, operator, csrf_token)
    if operator.accounts is not None and not hasattr(request.scope.get("endpoint"), "serves_limited_viewers"):
        raise Forbidden("This is about the whole installation, and you are limited to some accounts.")
    if "\0" in request.scope["path"]:  # Postgres would refuse it.
        raise NotFound("No name has a NUL character.")
    return access


def _by_key(request: Request) -> Access:
    key = bearer_secret(request.headers.get("authorization", ""))
    return _admit(request, shared_context(request).database.run(operators.authenticate, key))


def by_session(request: Request) -> Access:
    session = request.cookies.get(COOKIE, "")
    database = shared_context(request).database
    if session.startswith(sso.SESSION_PREFIX):
        operator = database.run(sso.operator_of, sso_settings(request), session)
    else:
        operator = database.run(find_by_session, hash_secret(session)) if session else None
    if operator is None:
        raise SignedOut("Sign in first.")
    return _admit(request, operator, hashlib.sha256(f"csrf {session}".encode()).hexdigest())


OperatorAuth = Annotated[Access, Depends(_by_key)]
SignedIn = Annotated[Access, Depends(by_session)]


def require_operator(access: Access) -> AdminContext:
    if not access.operator.may_act:
        raise Forbidden("This takes the role operator, and yours is viewer.")
    return access.context


def require_admin(access: Access) -> AdminContext:
    if not access.operator.may_provision:
        raise Forbidden(f"This takes the role admin, and yours is {access.operator.role}.")
    return access.context


async def _as_viewer(access: OperatorAuth) -> AdminContext:
    return access.context


async def _as_operator(access: OperatorAuth) -> AdminContext:
    return require_operator(access)


async def _as_admin(access: OperatorAuth) -> AdminContext:
    return require_admin(access)


# For the admin API: the caller's context, if its key has at least this role.
AsViewer = Annotated[AdminContext, Depends(_as_viewer)]
AsOperator = Annotated[AdminContext, Depends(_as_operator)]
AsAdmin = Annotated[AdminContext, Depends(_as_admin)]


def _visible_account(context: AsViewer, account: str) -> str:
    return context.database.run(context.account, account).name


# The {account} in a path, if it exists and the caller may see it.
VisibleAccount = Annotated[str, Depends(_visible_account)]


async def own_form(request: Request) -> QueryParams:
    """Read a form, and refuse one that was posted from another site."""
    if site := request.headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    else:  # Browsers omit Sec-Fetch-Site on plain HTTP.
        origin = request.headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] in map(request.headers.get, ("host", "x-forwarded-host"))
    if not is_ours:
        raise Forbidden("This form was posted from another site.")
    with Body(request, MEGABYTE) as body:
        form = request.scope["form"] = QueryParams(parse_qsl((await body.read()).decode(errors="replace")))
    return form


def require_csrf_token(access: Access, given: bytes) -> None:
    if not hmac.compare_digest(given, access.csrf_token.encode()):
        raise Forbidden("This form is out of date. You have signed in again since it was shown.")


async def _checked_form(access: SignedIn, request: Request) -> QueryParams:
    form = await own_form(request)
    require_csrf_token(access, form.get("csrf", "").encode())
    return form


Form = Annotated[QueryParams, Depends(_checked_form)]
