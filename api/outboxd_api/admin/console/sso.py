"""Signing in to the console through an OpenID Connect issuer.

Both paths are at the console's top level, so that their cookies reach every page under any prefix.
"""

import re
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from outboxd.errors import OutboxdError, Unauthorized
from outboxd.net.code_flow import CALLBACK_PATH, Attempt, CodeFlow
from outboxd.services import sso
from outboxd_api.admin.access import shared_context
from outboxd_api.admin.console import place
from outboxd_api.admin.console.rendering import PageRoute
from outboxd_api.admin.console.sessions import enter_console, refuse_sign_in

ATTEMPT_SECONDS = 15 * 60
MAX_PLACE_LENGTH = 1000  # It travels in a cookie.


def router(flow: CodeFlow) -> APIRouter:
    routes, settings = APIRouter(route_class=PageRoute), flow.settings
    secure = settings.console_url.startswith("https:")

    @routes.get("/sso")
    async def begin(request: Request, to: str = "") -> Response:
        attempt, back = Attempt.new(), quote(place.own_or_home(to), safe="")
        try:
            response = RedirectResponse(await flow.authorization_url(attempt), 303, {"Cache-Control": "no-store"})
        except OutboxdError as error:
            return refuse_sign_in(request, to, error)
        value = f"{attempt.secret}:{back if len(back) <= MAX_PLACE_LENGTH else ''}"
        response.set_cookie(_cookie(attempt.state), value, ATTEMPT_SECONDS, path=None, secure=secure, httponly=True)
        return response

    @routes.get(CALLBACK_PATH)
    async def finish(request: Request, state: str = "", code: str = "", error: str = "") -> Response:
        secret, _, back = request.cookies.get(_cookie(state), "").partition(":")
        attempt, to = Attempt(secret), unquote(back)
        if not secret or attempt.state != state:
            stale = Unauthorized("This sign-in is too old, or was begun in another browser. Try again.")
            return refuse_sign_in(request, "", stale)
        try:
            if error or not code:
                raise Unauthorized(f"The issuer did not sign you in: {_error_code(error)}.")
            claims = await flow.claims(attempt, code)
            session = await run_in_threadpool(shared_context(request).database.run, sso.sign_in, settings, claims)
            response = enter_console(session, settings.session_seconds, to, secure)
        except OutboxdError as refusal:
            response = refuse_sign_in(request, to, refusal)
        response.set_cookie(_cookie(state), "", max_age=0, path=None)
        return response

    return routes


def _cookie(state: str) -> str:
    """Each attempt has its own, so that several tabs can sign in at once."""
    return f"outboxd_sso_{state[:12]}"


def _error_code(given: str) -> str:
    return given if re.fullmatch(r"[a-z_]{1,40}", given) else "it gave no reason"
