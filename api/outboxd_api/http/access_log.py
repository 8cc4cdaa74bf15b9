"""Gives every request an ID, a log line and metrics, and answers 500 for errors that nothing else caught."""

import time
from collections.abc import Awaitable
from functools import cache

from prometheus_client import Counter, Histogram
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outboxd.errors import Internal
from outboxd.runtime.ids import new_id
from outboxd.runtime.logs import describe_error, log
from outboxd_api.http.problems import problem_response

CLIENT_LEFT = 499
QUIET_ROUTES = frozenset({"/healthz", "/readyz", "/metrics"})

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_REQUESTS = Counter("outboxd_http_requests", "Requests answered.", ["method", "route", "status"])
_SECONDS = Histogram(
    "outboxd_http_request_seconds",
    "Time to answer a request.",
    ["method", "route"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10),
)


class AccessLogMiddleware:
    """Handlers find `request_id` in the scope, and may add fields to its `log`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), 0
        scope["request_id"] = request_id = new_id()
        fields: dict[str, object] = {}
        scope["log"] = fields

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"request-id", request_id.encode())]
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except Exception as error:
            log.error("request.failed", request_id=request_id, **describe_error(error))
            if not status:
                failure = Internal("Something went wrong on our side. It is safe to retry with the same key.")
                await problem_response(failure, request_id)(scope, receive, send_with_id)

        seconds = time.perf_counter() - began
        # The route's pattern, never the path: a path can hold a key, a secret or an address.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        requests, timing = _series(method, route, status)
        requests.inc()
        timing.observe(seconds)
        if route not in QUIET_ROUTES or status >= 400:
            milliseconds = round(seconds * 1000, 1)
            log.info(
                "request", request_id=request_id, method=method, route=route, status=status, ms=milliseconds, **fields
            )
        return None


@cache
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(method, route, status), _SECONDS.labels(method, route)
