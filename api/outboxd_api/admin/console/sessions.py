"""Signing in to the console, and out."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from starlette.datastructures import QueryParams

from outboxd.auth.secrets import hash_secret
from outboxd.errors import Unauthorized
from outboxd.services import operators
from outboxd.store.identity.operators import close_session
from outboxd_api.admin.access import COOKIE, Form, SignedIn, own_form, serves_limited_viewers, shared_context
from outboxd_api.admin.console import place
from outboxd_api.admin.console.rendering import PageRoute, redirect, render

router = APIRouter(route_class=PageRoute)


@router.get("/sign-in")
def sign_in_page(request: Request, to: str = "") -> Response:
    return render(request, "sign_in", to=to, error=None)


@router.post("/sign-in")
def sign_in(request: Request, form: Annotated[QueryParams, Depends(own_form)]) -> Response:
    to = form.get("to", "")
    try:
        session = shared_context(request).database.run(operators.sign_in, form.get("key", "").strip())
    except Unauthorized as error:
        return render(request, "sign_in", error.status, to=to, error=error)
    response = redirect(place.own_or_home(to))
    # Behind a proxy that ends TLS, only the Origin header shows that the page is https.
    secure = request.headers.get("origin", "").startswith("https:")
    # With no path, the browser keeps the cookie to the folder of this page, which is any prefix that we are under.
    response.set_cookie(
        COOKIE, session, operators.SESSION_SECONDS, path=None, secure=secure, httponly=True, samesite="lax"
    )
    return response


@router.post("/sign-out")
@serves_limited_viewers
def sign_out(request: Request, access: SignedIn, _: Form) -> Response:
    access.context.database.run(close_session, hash_secret(request.cookies[COOKIE]))
    response = redirect("/sign-in")
    response.set_cookie(COOKIE, "", max_age=0, path=None)
    return response
