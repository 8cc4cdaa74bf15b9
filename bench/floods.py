"""The ways in which one caller can overdo it. Each flood repeats one action on many connections."""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import Awaitable, Callable
from functools import cache
from multiprocessing.synchronize import Event
from typing import NamedTuple

import uvloop

from outboxd_cli.local.ports import HOST

LARGE = 39_000_000
EVENTS_PROVIDER = "relay"


class Caller(NamedTuple):
    port: int
    key: str
    token: str


Action = Callable[[Caller, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def _head(target: str, key: str, length: int = 0) -> bytes:
    return (
        f"{target} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {key}\r\n"
        f"Idempotency-Key: {os.urandom(16).hex()}\r\nContent-Length: {length}\r\n\r\n"
    ).encode()


def _requests(target: str, body: Callable[[], bytes] = bytes, key: Callable[[Caller], str] | None = None) -> Action:
    """Send a request, read its answer, and send the next at once, whatever Retry-After says."""

    async def act(caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            data = memoryview(body())
            writer.write(_head(target, key(caller) if key else caller.key, len(data)))
            for start in range(0, len(data), 2**20):
                writer.write(data[start : start + 2**20])
                await writer.drain()
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))

    return act


def _stalls(target: str, length: int) -> Action:
    async def act(caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(_head(target, caller.token, length) + b" " * (length - 1))
        await reader.read()

    return act


async def _endless_header(caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.write(b"POST /v1/messages HTTP/1.1\r\nX-Endless: ")
    while True:
        writer.write(b"a" * 65536)
        await writer.drain()
        await asyncio.sleep(0)


async def _silence(caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read()


def _batch() -> bytes:
    item = b'{"idempotency_key": "%b", "message": {"to": "ada@example.org", "text": "Hello"}}'
    return b'{"items": [%b]}' % b",".join(item % os.urandom(16).hex().encode() for _ in range(500))


@cache
def _empty_objects() -> bytes:
    return b"[" + b"{}," * (LARGE // 3) + b"{}]"


@cache
def _attachment() -> bytes:
    content = base64.b64encode(os.urandom(LARGE * 3 // 4)).decode()
    return json.dumps({"text": "Attached", "attachments": [{"filename": "a.bin", "content": content}]}).encode()


@cache
def _wide_text() -> bytes:
    """One emoji makes Python keep every character of the text in four bytes."""
    return json.dumps({"text": "🙂" + "a," * (LARGE // 2)}).encode()


_POST = "POST /v1/messages"
# For each name: the number of connections, and what each does.
FLOODS: dict[str, tuple[int, Action]] = {
    "an endless header": (1, _endless_header),
    "1,100 silent connections": (1100, _silence),
    "8 searches that match nothing": (8, _requests("GET /v1/messages?recipient=nobody@example.org")),
    "bad keys": (256, _requests(_POST, key=lambda _: f"obx_{os.urandom(16).hex()}")),
    "single posts": (256, _requests(_POST, lambda: b'{"text": "Hello"}')),
    "batches": (32, _requests("POST /v1/messages/batch", _batch)),
    "39 MB of {},": (1, _requests(_POST, _empty_objects)),
    "stalled uploads with a token": (800, _stalls(_POST, 128 * 1024)),
    "stalled uploads of events": (500, _stalls(f"POST /v1/events/{EVENTS_PROVIDER}", 2**20)),
    "browser mail": (64, _requests(_POST, lambda: b'{"text": "Help"}', lambda caller: caller.token)),
    "thirty 39 MB attachments": (30, _requests(_POST, _attachment)),
    "thirty 39 MB texts": (30, _requests(_POST, _wide_text)),
}


def flood(name: str, caller: Caller, started: Event) -> None:
    """Run a flood until the process is ended. A connection that the server closes is opened again."""
    connections, act = FLOODS[name]

    async def repeat() -> None:
        while True:
            with contextlib.suppress(OSError, EOFError, RuntimeError):  # uvloop's error for a closed connection.
                reader, writer = await asyncio.open_connection(HOST, caller.port)
                with contextlib.closing(writer):
                    await act(caller, reader, writer)
            await asyncio.sleep(0.05)

    async def warm_up() -> None:
        for _ in range(10):  # In steps, so that the time to build a large body does not count.
            await asyncio.sleep(0.1)
        started.set()

    async def run() -> None:
        await asyncio.gather(warm_up(), *(repeat() for _ in range(connections)))

    uvloop.run(run())
