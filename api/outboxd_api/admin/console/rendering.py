"""Turns templates into pages, and errors into pages too."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

import jinja2
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from markupsafe import Markup

from outboxd.errors import DatabaseError, OutboxdError, invalid
from outboxd.oncall import advice, formatting
from outboxd.oncall.filters import as_arguments
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_api.admin import parameters
from outboxd_api.admin.access import SignedOut

_POLICY = "default-src 'none'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
STRICT_POLICY = f"{_POLICY}; style-src 'self'; img-src 'self'"
# A sandboxed mail inherits its page's policy. It may style itself, and fetch nothing.
MAIL_POLICY = f"{_POLICY}; style-src 'self' 'unsafe-inline'; img-src data:"

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def _as_text(value: object) -> object:
    """Spell out the characters that hide or reorder text. Escaping deals only with markup."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return formatting.visible(value)
    return "" if value is None else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    name: getattr(formatting, name) for name in ("counted", "duration", "relative", "timestamp", "pairs")
}
_templates.filters |= {"number": "{:,}".format, "as_arguments": as_arguments}
_templates.globals |= {"link": parameters.link, "filters_of": advice.filters_of, "MessageFilter": MessageFilter}


def render(
    request: Request, template: str, status: int = 200, policy: str = STRICT_POLICY, **values: object
) -> Response:
    page = _templates.get_template(f"{template}.html").render(access=request.scope.get("access"), **values)
    return HTMLResponse(page, status, _HEADERS | {"Content-Security-Policy": policy})


def redirect(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


class PageRoute(APIRoute):
    """A route whose errors are for a person in a browser."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_pages(request: Request) -> Response:
            try:
                return await handle(request)
            except SignedOut:
                here = f"{request.url.path}?{request.url.query}".rstrip("?")
                return redirect(parameters.link("/sign-in", to=here if request.method == "GET" and here != "/" else ""))
            except RequestValidationError as error:
                first = error.errors()[0]
                return _error_page(request, invalid(str(first["loc"][-1]), first["msg"]))
            except OutboxdError as error:
                return _error_page(request, error)

        return handle_with_pages


def _error_page(request: Request, error: OutboxdError) -> Response:
    request.scope["log"]["code"] = error.code
    if isinstance(error, DatabaseError):
        request.scope["log"]["cause"] = error.cause
    return render(request, "error", error.status, error=error, request_id=request.scope["request_id"])
