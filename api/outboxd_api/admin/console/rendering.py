"""Turns templates into pages, and errors into pages too."""

import contextlib
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any

import jinja2
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from markupsafe import Markup
from starlette.requests import ClientDisconnect

from outboxd.delivery.webhook_events import WebhookType
from outboxd.errors import DatabaseError, Internal, NotFound, OutboxdError, invalid
from outboxd.oncall import advice, formatting
from outboxd.oncall.filters import as_arguments, as_pair
from outboxd.runtime.logs import describe_error, log
from outboxd.services import named_endpoints
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_api.admin import parameters, prefix
from outboxd_api.admin.access import SignedOut, by_session, own_form
from outboxd_api.admin.console import form_secrets, place
from outboxd_api.http.problems import log_with_request

_POLICY = "default-src 'none'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
STRICT_POLICY = f"{_POLICY}; style-src 'self'; img-src 'self'; script-src 'self'; connect-src 'self'"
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
_templates.filters |= {"number": "{:,}".format, "as_arguments": as_arguments, "as_pair": as_pair}
_templates.globals |= {"link": parameters.link, "filters_of": advice.filters_of, "MessageFilter": MessageFilter}
_templates.globals |= {"account_path": parameters.account_path, "new_nonce": form_secrets.new_nonce}
_templates.globals |= {"webhook_types": list(WebhookType), "as_seen_by": named_endpoints.as_seen_by}


def render(
    request: Request, template: str, error: OutboxdError | None = None, policy: str = STRICT_POLICY, **values: object
) -> Response:
    """Return a page. With an `error`, the template shows it and the response has its status."""
    access = request.scope.get("access")
    given = {"access": access and access._replace(page=place.of(request)), "error": error}
    given["typed"] = request.scope.get("form", request.query_params)
    page = _templates.get_template(f"{template}.html").render(given | values)
    return HTMLResponse(page, error.status if error else 200, _HEADERS | {"Content-Security-Policy": policy})


def redirect(path: str) -> Response:
    return RedirectResponse(prefix.resolve(path), HTTPStatus.SEE_OTHER)


class PageRoute(APIRoute):
    """A route whose errors are for a person in a browser."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_pages(request: Request) -> Response:
            prefix.enter(request)
            try:
                return await handle(request)
            except SignedOut:
                await _read_form(request)
                return redirect(parameters.link("/sign-in", to=(to := place.of(request)) != "/" and to))
            except RequestValidationError as error:
                first = error.errors()[0]
                failure: OutboxdError = invalid(str(first["loc"][-1]), first["msg"])
            except OutboxdError as error:
                failure = error
            except ClientDisconnect:
                raise
            except Exception as error:
                log.error("request.failed", request_id=request.scope["request_id"], **describe_error(error))
                failure = Internal("The console has a fault. Its log has the cause, under this request's ID.")
            if isinstance(failure, DatabaseError):
                await _read_form(request)
            return _error_page(request, failure)

        return handle_with_pages


def no_such_page(request: Request) -> Response:
    prefix.enter(request)
    with contextlib.suppress(OutboxdError):
        by_session(request)  # For the navigation.
    return _error_page(request, NotFound("There is no page at this address."))


async def _read_form(request: Request) -> None:
    """Read the form of a request that was never admitted, for the page that it was on. A body can be read only once."""
    if request.method == "POST" and request.scope.keys().isdisjoint({"access", "form"}):
        with contextlib.suppress(OutboxdError):
            await own_form(request)


def _error_page(request: Request, error: OutboxdError) -> Response:
    log_with_request(request, error)
    was_form, request_id = "form" in request.scope, request.scope["request_id"]
    return render(request, "error", error, place=place.of(request), was_form=was_form, request_id=request_id)
