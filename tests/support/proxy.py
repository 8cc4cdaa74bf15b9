"""A TCP proxy on loopback whose faults a test switches from outside. It has its own thread."""

import asyncio
import contextlib
import threading
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from outboxd_cli.local.ports import HOST, free_port

MAX_TRIGGER = 1024


@dataclass(eq=False)
class Rule:
    """Acts once, on the first link that carries `trigger`. `fired` turns true when the fault has happened."""

    trigger: bytes
    action: Literal["drop_request", "drop_reply", "drop_reply_containing", "hold"]
    fired: bool = False
    released: bool = False

    def release(self):
        self.released = True


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.port = free_port()
        self._rules = []
        self._links = set()
        self._listener = None
        self._flowing = asyncio.Event()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.restore()
        return self

    def __exit__(self, *_):
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def route(self, url):
        """The same URL, by way of this proxy."""
        parts = urlsplit(url)
        login, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{login}{at}{HOST}:{self.port}").geturl()

    def cut(self):
        """Drops every link and refuses new ones."""
        self._run(self._cut())

    def go_silent(self):
        """Passes nothing in either direction, and closes nothing."""
        self._run(self._go_silent())

    def restore(self):
        """Ends a cut or a silence. Bytes that a silence held back go on their way."""
        self._run(self._restore())

    def drop_request(self, trigger):
        """Drops the link instead of forwarding these bytes."""
        return self._add(Rule(trigger, "drop_request"))

    def drop_reply(self, trigger):
        """Forwards these bytes, and drops the link instead of forwarding the server's answer."""
        return self._add(Rule(trigger, "drop_reply"))

    def drop_reply_containing(self, trigger):
        """Drops the link instead of forwarding these bytes from the server."""
        return self._add(Rule(trigger, "drop_reply_containing"))

    def hold(self, trigger):
        """Forwards these bytes only after the rule's `release()`, even if the client has left by then."""
        return self._add(Rule(trigger, "hold"))

    def _add(self, rule):
        self._rules.append(rule)
        return rule

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut(self):
        if self._listener:
            self._listener.close()
            self._listener = None
        await asyncio.sleep(0.01)  # A link that was just accepted takes a few turns of the loop to reach `_accept`.
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    async def _go_silent(self):
        self._flowing.clear()

    async def _restore(self):
        self._flowing.set()
        self._listener = self._listener or await asyncio.start_server(self._accept, HOST, self.port, backlog=1024)

    def _accept(self, reader, writer):
        link = asyncio.create_task(self._serve(reader, writer))
        self._links.add(link)
        link.add_done_callback(self._links.discard)
        link.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, from_client, to_client):
        with contextlib.suppress(OSError, ExceptionGroup):
            from_server, to_server = await asyncio.open_connection(HOST, self.target_port)
            doomed_replies = []
            try:
                async with asyncio.TaskGroup() as pumps:
                    pumps.create_task(self._pump_requests(from_client, to_server, doomed_replies))
                    pumps.create_task(self._pump_replies(from_server, to_client, doomed_replies))
            finally:
                to_server.transport.abort()

    async def _pump_requests(self, reader, writer, doomed_replies):
        earlier = b""
        while data := await self._read(reader):
            rule = self._take_rule(earlier, data, from_server=False)
            earlier = (earlier + data)[-MAX_TRIGGER:]
            match rule:
                case Rule(action="drop_request"):
                    rule.fired = True
                    raise ConnectionAbortedError
                case Rule(action="drop_reply"):
                    doomed_replies.append(rule)
                case Rule(action="hold"):
                    rule.fired = True
                    while not rule.released:
                        await asyncio.sleep(0.005)
            await self._write(writer, data)
        await self._write_end(writer)

    async def _pump_replies(self, reader, writer, doomed_replies):
        earlier = b""
        while data := await self._read(reader):
            if rule := doomed_replies[0] if doomed_replies else self._take_rule(earlier, data, from_server=True):
                rule.fired = True
                raise ConnectionAbortedError
            earlier = (earlier + data)[-MAX_TRIGGER:]
            await self._write(writer, data)
        await self._write_end(writer)

    def _take_rule(self, earlier, data, *, from_server):
        for rule in self._rules:
            if from_server != (rule.action == "drop_reply_containing"):
                continue
            # A trigger may be split across reads, but must end in this one.
            if rule.trigger in earlier[max(0, len(earlier) - len(rule.trigger) + 1) :] + data:
                self._rules.remove(rule)
                return rule
        return None

    async def _read(self, reader):
        try:
            data = await reader.read(65536)
        except ConnectionError:
            data = b""
        await self._flowing.wait()
        return data

    @staticmethod
    async def _write(writer, data):
        writer.write(data)
        await writer.drain()

    @staticmethod
    async def _write_end(writer):
        writer.transport.set_write_buffer_limits(0)  # So that draining leaves nothing for an abort to lose.
        await writer.drain()
        writer.write_eof()
