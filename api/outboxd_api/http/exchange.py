"""Stands between uvicorn and an application: applies any path prefix, and follows each request on its connection.

It also lets a client read an answer that comes before its body was read. Many clients read nothing until they have
sent everything, and closing on unread bytes would destroy the answer. So the rest of the body is thrown away, within
limits, and only then is the connection closed.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outboxd_api.http.connections import Connection
from outboxd_api.http.headers import headers_of
from outboxd_api.http.path_prefix import forwarded_prefix, mount_under

LINGER_SECONDS = 10
LINGER_BYTES = 64 * 1024 * 1024
LINGER_BYTES_PER_SECOND = 16 * 1024 * 1024  # Unwanted bytes must not keep the process busy.


class Exchange:
    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        connection: Connection = scope["state"]["connection"]
        headers = headers_of(scope)
        body_bytes = math.inf if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
        unread = body_bytes > 0
        if prefix := self._prefix or forwarded_prefix(headers):
            mount_under(prefix, scope)

        async def watched_receive() -> Message:
            nonlocal unread
            message = await receive()
            if not (unread := message.get("more_body", False)):
                connection.expect(0)
            return message

        def held_open_send(message: Message) -> Awaitable[None]:
            if unread and message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            elif unread:
                message["more_body"] = True
            return send(message)

        connection.begin_request(body_bytes)
        try:
            await self._app(scope, watched_receive, held_open_send)
            if unread:
                await _discard(receive)
                await send({"type": "http.response.body", "body": b""})
        finally:
            connection.end_request()
        return None


async def _discard(receive: Receive) -> None:
    discarded = 0
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LINGER_SECONDS):
            while discarded < LINGER_BYTES and (message := await receive()).get("more_body"):
                discarded += len(message["body"])
                await asyncio.sleep(len(message["body"]) / LINGER_BYTES_PER_SECOND)
