"""Signing in to the console, and out."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from starlette.datastructures import QueryParams

from outboxd.auth.secrets import hash_secret
from outboxd.errors import InvalidToken, IssuerUnavailable, OutboxdError, Unauthorized
from outboxd.services import operators
from outboxd.store.identity import sso_sessions
from outboxd.store.identity.operators import close_session
from outboxd_api.admin.access import (
    COOKIE,
    Form,
    SignedIn,
    own_form,
    serves_limited_viewers,
    shared_context,
    sso_settings,
)
from outboxd_api.admin.console import place
from outboxd_api.admin.console.rendering import PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)


@router.get("/sign-in")
def sign_in_page(request: Request, to: str = "") -> Response:
    return render(request, "sign_in", to=to, sso_url=_sso_url(request, to))


@router.post("/sign-in")
def sign_in(request: Request, form: Annotated[QueryParams, Depends(own_form)]) -> Response:
    to = form.get("to", "")
    try:
        session = shared_context(request).database.run(operators.sign_in, form.get("key", "").strip())
    except Unauthorized:
        return refuse_sign_in(request, to, Unauthorized("This is not the key of a current operator."))
    # Behind a proxy that ends TLS, only the Origin header shows that the page is https.
    secure = request.headers.get("origin", "").startswith("https:")
    return enter_console(session, operators.SESSION_SECONDS, to, secure)


@router.post("/sign-out")
@serves_limited_viewers
def sign_out(request: Request, access: SignedIn, _: Form) -> Response:
    close = sso_sessions.delete if access.operator.by_sso else close_session
    access.context.database.run(close, hash_secret(request.cookies[COOKIE]))
    response = redirect("/sign-in")
    response.set_cookie(COOKIE, "", max_age=0, path=None)
    return response


def enter_console(session: str, seconds: int, to: str, secure: bool) -> Response:
    response = redirect(place.own_or_home(to))
    # With no path, the browser keeps the cookie to the folder of this page, which is any prefix that we are under.
    response.set_cookie(COOKIE, session, seconds, path=None, secure=secure, httponly=True, samesite="lax")
    return response


def refuse_sign_in(request: Request, to: str, error: OutboxdError) -> Response:
    """Show the sign-in page again, so that a key is at hand whatever is wrong with the issuer."""
    request.scope["log"]["code"] = error.code
    if isinstance(error, IssuerUnavailable | InvalidToken):
        request.scope["log"]["cause"] = str(error)
    return render(request, "sign_in", error, to=to, sso_url=_sso_url(request, to))


def _sso_url(request: Request, to: str) -> str | None:
    """A sign-in must begin where the issuer will end it, or the browser would not have its cookie there."""
    settings = sso_settings(request)
    return f"{settings.console_url}/sso?{urlencode({'to': to})}" if settings else None
