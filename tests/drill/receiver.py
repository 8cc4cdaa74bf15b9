"""The applications' webhook endpoints. See `tests.support.scripted` for scripts. Its one stage is "request"."""

import json
import time

from aiohttp import web

from outboxd_cli.local.ports import HOST
from outboxd_client import webhooks
from tests.drill.history import Webhook
from tests.support.scripted import DROP, ScriptedServer, Step


class Receiver(ScriptedServer):
    """An answer is an HTTP status. It records only what it acknowledges, so a refused webhook must come again."""

    def __init__(self, journal):
        super().__init__(dedupe_seconds=None)
        self._journal = journal
        self.secrets = {}  # By account.

    def url(self, account):
        return f"http://{HOST}:{self.port}/{account}"

    async def _listen(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, self.port).start()
        self.port = self._runner.addresses[0][1]

    async def _close(self):
        await self._runner.cleanup()

    async def _handle(self, request):
        try:
            body = await request.read()
            answer = await self._play(Step("request"))
        except ConnectionError:
            answer = DROP
        if answer is None:
            self._record(request, body)
        elif answer is DROP and request.transport:
            request.transport.abort()
        return web.Response(status=answer if isinstance(answer, int) else 204)

    def _record(self, request, body):
        try:
            event, well_signed = webhooks.verify(self.secrets[request.path[1:]], request.headers, body), True
        except webhooks.InvalidWebhook:
            event, well_signed = json.loads(body), False
        data, kind = event["data"], event["type"].removeprefix("email.")
        webhook = Webhook(data["recipient"], kind, data["message_id"], time.time(), well_signed, data["trace_id"])
        self._journal.record(webhook)
