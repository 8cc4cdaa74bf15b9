"""The real clients, with a FakeServer in place of the network."""

import ssl
import threading
from typing import Any

from outboxd_client.async_client import AsyncClient
from outboxd_client.budget import Budget
from outboxd_client.drafts import DraftStore, MemoryDrafts
from outboxd_client.replies import Reply
from outboxd_client.results import Problem
from outboxd_client.steps import Exchange
from outboxd_client.sync_client import Client
from outboxd_client.testing.server import FakeServer


def _settings(drafts: DraftStore | None) -> dict[str, Any]:
    return {
        "url": "http://outboxd.invalid",
        "api_key": "fake",
        "drafts": MemoryDrafts() if drafts is None else drafts,
        "budget": Budget(attempts=1),  # So a scripted fault decides the result, and no test waits.
        "ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # The default would load certificates, which is slow.
    }


class FakeClient(Client):
    """A `Client` that sends nothing. Read what it accepted, and script faults, through `server`."""

    def __init__(self, server: FakeServer | None = None, *, drafts: DraftStore | None = None) -> None:
        super().__init__(**_settings(drafts))
        self.server = server or FakeServer()

    def _exchange(self, exchange: Exchange, cancel: threading.Event) -> Reply | Problem:
        return self.server.answer(exchange)


class AsyncFakeClient(AsyncClient):
    """The asyncio version of `FakeClient`."""

    def __init__(self, server: FakeServer | None = None, *, drafts: DraftStore | None = None) -> None:
        super().__init__(**_settings(drafts))
        self.server = server or FakeServer()

    async def _exchange(self, exchange: Exchange) -> Reply | Problem:
        return self.server.answer(exchange)
