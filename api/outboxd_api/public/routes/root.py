"""Tells a person who opens the API's address where to go."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

# The paths are relative, because a proxy may serve the API under a prefix.
DIRECTIONS = """\
This is outboxd's API. These paths are under this address:

  POST v1/messages                      Post a message. It needs the headers Authorization and Idempotency-Key.
  GET  openapi.json                     Every route, with examples.
  GET  static/support.html#token=TOKEN  The support form. POST v1/tokens makes a token.
  GET  healthz, readyz                  Liveness and readiness.

The console is served by `outboxd admin`, on another port.
`outboxd dev` prints a key, a curl line to paste, and the addresses of the console, the form and the inbox.
"""

router = APIRouter()


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def directions() -> PlainTextResponse:
    return PlainTextResponse(DIRECTIONS)
