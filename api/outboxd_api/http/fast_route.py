"""Serves the busiest route without FastAPI's router and dependency solver. It stays in the OpenAPI document."""

from collections.abc import Awaitable

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from outboxd.errors import OutboxdError
from outboxd_api.http.path_prefix import route_path
from outboxd_api.http.problems import answer_error


class FastRoute:
    def __init__(self, app: FastAPI, route: APIRoute) -> None:
        self._app, self._route, self._path, self._methods = app, route, route.path, route.methods or ()
        self._direct: ASGIApp = self._answer
        for middleware, arguments, options in reversed(app.user_middleware):
            self._direct = middleware(self._direct, *arguments, **options)

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        is_hot = route_path(scope) == self._path and scope["method"] in self._methods
        return (self._direct if is_hot else self._app)(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = self._route
        request = Request(scope, receive)
        try:
            response = await self._route.endpoint(request)
        except OutboxdError as error:
            response = await answer_error(request, error)
        await response(scope, receive, send)
