"""Who is asking. The admin API takes only a key, and the console only a session, so no page can borrow the API."""

import hashlib
import hmac
from typing import Annotated, NamedTuple
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.datastructures import QueryParams

from outboxd.errors import Forbidden, Unauthorized
from outboxd.oncall.context import Desk
from outboxd.store.identity import operators
from outboxd.store.identity.operators import Operator
from outboxd_api.http.bodies import MEGABYTE, Body
from outboxd_api.public.auth_cache import bearer_secret

COOKIE = "outboxd_session"


class SignedOut(Unauthorized):
    pass


class Visit(NamedTuple):
    desk: Desk
    operator: Operator
    csrf_token: str = ""


def shared_desk(request: Request) -> Desk:
    desk: Desk = request.scope["state"]["desk"]
    return desk


def _admit(request: Request, operator: Operator, csrf_token: str = "") -> Visit:
    request.scope["log"]["role"] = operator.role
    request.scope["visit"] = visit = Visit(shared_desk(request)._replace(actor=operator.actor), operator, csrf_token)
    return visit


def _by_key(request: Request) -> Visit:
    key = bearer_secret(request.headers.get("authorization", ""))
    return _admit(request, shared_desk(request).database.run(operators.authenticate, key))


def _by_session(request: Request) -> Visit:
    session = request.cookies.get(COOKIE, "")
    operator = shared_desk(request).database.run(operators.signed_in, session) if session else None
    if operator is None:
        raise SignedOut("Sign in first.")
    return _admit(request, operator, hashlib.sha256(f"csrf {session}".encode()).hexdigest())


KeyHolder = Annotated[Visit, Depends(_by_key)]
SignedIn = Annotated[Visit, Depends(_by_session)]


def require_operator(visit: Visit) -> Desk:
    if not visit.operator.may_act:
        raise Forbidden("This takes the role operator, and yours is viewer.")
    return visit.desk


async def own_form(request: Request) -> QueryParams:
    """A form that one of our own pages has posted. Browsers say where a request began, and pages cannot forge that."""
    if site := request.headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    else:  # It is sent only over TLS or to localhost.
        origin = request.headers.get("origin")
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise Forbidden("This form was posted from another site.")
    with Body(request, MEGABYTE) as body:
        return QueryParams(parse_qsl((await body.read()).decode(errors="replace")))


async def _checked_form(visit: SignedIn, request: Request) -> QueryParams:
    form = await own_form(request)
    if not hmac.compare_digest(form.get("csrf", "").encode(), visit.csrf_token.encode()):
        raise Forbidden("This form is out of date. Go back, reload the page and try again.")
    return form


Form = Annotated[QueryParams, Depends(_checked_form)]
