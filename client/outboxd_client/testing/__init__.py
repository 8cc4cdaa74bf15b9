"""Stand-ins for an application's own tests: clients that need no server, and a webhook signer."""

from outboxd_client.testing.clients import AsyncFakeClient, FakeClient
from outboxd_client.testing.server import FakeServer
from outboxd_client.webhooks import sign as sign_webhook

__all__ = ["AsyncFakeClient", "FakeClient", "FakeServer", "sign_webhook"]
