"""A scriptable stand-in for Resend's HTTP API, on loopback. See `scripted` for scripts.

Its one stage is "request", when a whole POST has arrived with a good key. An answer is an `Answer`.
"""

import json
from dataclasses import dataclass, field
from email.utils import parseaddr

from aiohttp import web

from tests.support.relay import ca_file, server_tls
from tests.support.scripted import DROP, STORE_THEN_DROP, Delay, Hold, ScriptedServer, Step, Store

__all__ = ["DROP", "STORE_THEN_DROP", "Answer", "Delay", "Hold", "Resend", "Store", "error"]


@dataclass
class Answer:
    status: int
    body: str | bytes = ""
    headers: dict = field(default_factory=dict)


def error(status, name, message="Something is wrong.", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Answer(status, json.dumps({"statusCode": status, "name": name, "message": message}), headers)


class Resend(ScriptedServer):
    """Attributes may be changed while it runs."""

    def __init__(self, *, api_key="re_test_key", dedupe_seconds=86_400, tls=False):
        super().__init__(dedupe_seconds)
        self.api_key, self.tls = api_key, tls
        self.sending_only = False  # Whether the key may do nothing but send.
        self.requests = []  # The idempotency key and body of each whole POST, whatever became of it.
        self._in_flight = set()

    def settings(self, **overrides):
        """A `[providers.X]` table that reaches this stand-in."""
        table = {
            "kind": "resend",
            "base_url": f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}",
            "api_key": self.api_key,
            "dedupe_seconds": self.dedupe_seconds,
            "ca_file": ca_file() if self.tls else None,
        }
        return {name: value for name, value in (table | overrides).items() if value is not None}

    async def _listen(self):
        app = web.Application(client_max_size=2**27)
        app.add_routes([web.post("/emails", self._handle), web.get("/domains", self._handle)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=server_tls() if self.tls else None).start()
        self.port = self._runner.addresses[0][1]

    async def _close(self):
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._runner.cleanup()

    async def _handle(self, request):
        try:
            answer = await self._answer(request)
        except ConnectionError:
            answer = DROP
        if answer is DROP:
            if request.transport:
                request.transport.abort()
            return web.Response()
        return web.Response(status=answer.status, body=answer.body, headers=answer.headers)

    async def _answer(self, request):
        raw, key = await request.read(), request.headers.get("Idempotency-Key")
        if request.method == "POST":
            self.requests.append((key, raw))
        if request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return error(401, "validation_error", "API key is invalid")
        if request.method == "GET":
            return error(401, "restricted_api_key") if self.sending_only else Answer(200, '{"data": []}')
        if key in self._in_flight:
            return error(409, "concurrent_idempotent_requests", "The first request is still in progress.")
        if (first := self._remembered(key)) and first.raw != raw:
            return error(409, "invalid_idempotent_request", "This key was used with another payload.")
        self._in_flight.add(key)
        try:
            return await self._send(key, raw)
        finally:
            self._in_flight.discard(key)

    async def _send(self, key, raw):
        mail = json.loads(raw)
        if not (mail.get("from") and mail.get("to") and "subject" in mail):
            return error(422, "missing_required_field", "Missing `from`, `to` or `subject` field.")
        recipients = [parseaddr(mailbox)[1] for name in ("to", "cc", "bcc") for mailbox in mail.get(name, [])]
        tags = {tag["name"]: tag["value"] for tag in mail.get("tags", [])}
        step = Step("request", parseaddr(mail["from"])[1], None, recipients, tags.get("notification_id"), raw)
        store = self._keeper(step, key)
        return await self._play(step, store) or Answer(200, json.dumps({"id": store().id}))
