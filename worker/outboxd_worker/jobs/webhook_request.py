"""One POST of an event to an endpoint."""

import asyncio
import contextlib
from typing import NamedTuple

import aiohttp

from outboxd.auth import signatures
from outboxd.net.errors import why_no_connection
from outboxd.net.http import read_start
from outboxd.net.retry_after import parse_retry_after
from outboxd.store.webhooks.webhook_endpoints import EndpointTarget
from outboxd.store.webhooks.webhook_queue import DueWebhook

BODY_SECONDS = 1


class Reply(NamedTuple):
    text: str  # Written by us, because an endpoint's or a library's could repeat a secret from the URL.
    status: int = 0
    retry_after: float | None = None

    @property
    def delivered(self) -> bool:
        return 200 <= self.status < 300

    @property
    def gone(self) -> bool:
        return self.status == 410

    @property
    def asks_for_a_pause(self) -> bool:
        return not self.delivered and (self.status in (429, 502, 503, 504) or self.retry_after is not None)


async def post(
    client: aiohttp.ClientSession, target: EndpointTarget, event: DueWebhook, timeout_seconds: float
) -> Reply:
    body = event.payload.encode()
    headers = signatures.signed_headers(target.secrets, event.id, body) | {"Content-Type": "application/json"}
    try:
        async with asyncio.timeout(timeout_seconds):
            response = await client.post(
                target.url, data=body, headers=headers, allow_redirects=False, auto_decompress=False
            )
    except TimeoutError:
        return Reply(f"No answer within {timeout_seconds:g} s")
    except aiohttp.ClientConnectorError as error:
        return Reply(str(why_no_connection(error)))
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return Reply(f"No HTTP answer ({type(error).__name__})")
    # The status has decided. The body is read only so that the connection can be used again.
    with contextlib.closing(response), contextlib.suppress(aiohttp.ClientError, OSError):
        async with asyncio.timeout(BODY_SECONDS):
            await read_start(response)
    retry_after = parse_retry_after(response.headers.get("Retry-After"), response.headers.get("Date"))
    return Reply(f"HTTP {response.status}", response.status, retry_after)
