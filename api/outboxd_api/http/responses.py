"""The kinds of response that routes give."""

import asyncio
import contextlib
from collections.abc import Mapping

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

LINGER_SECONDS = 10
LINGER_BYTES = 64 * 1024 * 1024

_encode = msgspec.json.Encoder().encode


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(value), status, headers, "application/json")


class LingeringClose(Response):
    """Answers a request whose body is unwanted, and then closes the connection.

    Many clients read nothing until they have sent everything, and closing on unread bytes would destroy the answer.
    So a little more of the body is first thrown away.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [*self.raw_headers, (b"connection", b"close")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        discarded = 0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while discarded < LINGER_BYTES and (message := await receive()).get("more_body"):
                    discarded += len(message["body"])
        await send({"type": "http.response.body", "body": b""})
