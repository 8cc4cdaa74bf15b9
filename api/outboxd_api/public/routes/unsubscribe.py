"""Unsubscribe links (RFC 8058). The token in the path is the only credential."""

from urllib.parse import unquote, urlsplit

from fastapi import APIRouter, Request, Response

from outboxd.auth.unsubscribe_tokens import PATH
from outboxd.errors import OutboxdError
from outboxd.services import unsubscribe
from outboxd.store.db import AsyncDatabase
from outboxd_api.http.bodies import SMALL_BODY, Body
from outboxd_api.http.problems import log_with_request
from outboxd_api.public import unsubscribe_page


def router(database: AsyncDatabase, public_url: str | None) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    async def open_link(request: Request, token: str) -> Response:
        """Only a POST changes anything, because mail scanners open every link."""
        is_post = request.method == "POST"
        try:
            # The body says nothing more, so any encoding of it will do.
            with Body(request, SMALL_BODY) as body:
                await body.read()
            found = await database.run(unsubscribe.follow_link if is_post else unsubscribe.read_link, token)
        except OutboxdError as error:
            log_with_request(request, error)
            return unsubscribe_page.failure(error)
        request.scope["log"]["message_id"] = found.message_id
        return unsubscribe_page.done(found.stream) if is_post else unsubscribe_page.question(found.stream)

    # A proxy may or may not strip the path of public_url.
    for prefix in {"", unquote(urlsplit(public_url or "").path)}:
        routes.add_api_route(f"{prefix}{PATH}/{{token}}", open_link, methods=["GET", "HEAD", "POST"])
    return routes
