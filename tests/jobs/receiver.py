"""A scriptable webhook endpoint on loopback. Its one stage is "request"; an answer is an `Answer`."""

import asyncio
import json
from dataclasses import dataclass

from aiohttp import web

from tests.support.relay import server_tls
from tests.support.resend import Answer
from tests.support.scripted import DROP, ScriptedServer, Step

ENDLESS_BODY = object()


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def event(self):
        return json.loads(self.body)


class Receiver(ScriptedServer):
    def __init__(self, tls=False):
        super().__init__(None)
        self.tls = tls
        self.requests = []  # Every one, whatever was answered.

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}/hooks"

    async def _listen(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=server_tls() if self.tls else None).start()
        self.port = self._runner.addresses[0][1]

    async def _close(self):
        await self._runner.cleanup()

    async def _handle(self, request):
        received = Received(request.path_qs, dict(request.headers), await request.read())
        self.requests.append(received)
        answer = await self._play(Step("request", recipient=received.event["data"]["recipient"])) or Answer(204)
        if answer is DROP:
            request.transport.abort()
            return web.Response()
        if answer is ENDLESS_BODY:
            response = web.StreamResponse()
            await response.prepare(request)
            while True:
                await response.write(b"x" * 65_536)
                await asyncio.sleep(0)
        return web.Response(status=answer.status, body=answer.body, headers=answer.headers)
