"""Takes one hot route past FastAPI's router and dependency solver. The route stays in the OpenAPI document."""

from fastapi import Request
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from outboxd.errors import OutboxdError
from outboxd_api.problems import answer_error


class Shortcut:
    def __init__(self, app: ASGIApp, route: APIRoute) -> None:
        self._app, self._route, self._methods = app, route, route.methods or ()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != self._route.path or scope["method"] not in self._methods:
            return await self._app(scope, receive, send)
        scope["route"] = self._route
        request = Request(scope, receive)
        try:
            response = await self._route.endpoint(request)
        except OutboxdError as error:
            response = await answer_error(request, error)
        await response(scope, receive, send)
        return None
