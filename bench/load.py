"""Load generators. Unless a body is given, each message is 1 kB with a new key and recipient, as in post.lua."""

import asyncio
import io
import itertools
import json
import os
import subprocess
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
import uvloop

from bench.lab import HERE, InvalidRun

TEXT = "Hello, your support message was received and we will reply soon.\n" * 16
CONNECTIONS = 64
BATCH_SIZE = 500
BATCH_CONNECTIONS = 4
MAX_BATCH_BYTES = 2_000_000


@dataclass(frozen=True)
class Api:
    url: str
    keys: Sequence[str] = ("none",)
    fields: Mapping[str, object] | None = None  # Of each message, in place of its text.

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])


def flood(
    api: Api, seconds: int, connections: int = CONNECTIONS, replayed_keys: int = 0, to_notify: bool = False
) -> tuple[int, float]:
    """Posts as fast as wrk can. Returns the number of successes and the seconds taken."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(HERE / "post.lua"), api.url]
    fields = msgspec.json.encode(api.fields or {"text": TEXT}).decode()[1:-1]
    given = {"FIELDS": fields, "REPLAYED_KEYS": str(replayed_keys), "TO_NOTIFY": str(int(to_notify))}
    with tempfile.NamedTemporaryFile("w") as keys:
        print(*api.keys, file=keys, flush=True)
        output = subprocess.check_output(command, env=os.environ | given | {"KEY_FILE": keys.name})
    summary = json.loads(output.splitlines()[-1])
    return summary["successes"], summary["seconds"]


def post_singly(api: Api, mails: int) -> None:
    async def post(session: aiohttp.ClientSession, number: int) -> None:
        await _post(session, "/v1/messages", api.keys[0], _message(api, number))

    uvloop.run(_in_parallel(api, CONNECTIONS, post, iter(range(mails))))


def post_bodies(api: Api, body: bytes, idempotency_keys: Sequence[str]) -> None:
    """Posts the same body under each key. Larger bodies use fewer connections."""

    async def post(session: aiohttp.ClientSession, number: int) -> None:
        await _post(session, "/v1/messages", api.keys[0], body, idempotency_keys[number])

    connections = max(2, min(CONNECTIONS, 4_000_000 // len(body)))
    uvloop.run(_in_parallel(api, connections, post, iter(range(len(idempotency_keys)))))


def post_in_batches(api: Api, mails: int) -> None:
    """Posts through the batch endpoint, dividing the mails among the API keys."""
    size = min(BATCH_SIZE, max(1, mails // len(api.keys)), MAX_BATCH_BYTES // len(body_of(api, 0)))
    keys = itertools.cycle(api.keys)

    async def post(session: aiohttp.ClientSession, first: int) -> None:
        numbers = range(first, min(first + size, mails))
        items = [{"idempotency_key": os.urandom(16).hex(), "message": _message(api, number)} for number in numbers]
        answer = await _post(session, "/v1/messages/batch", next(keys), {"items": items})
        accepted = sum(result["status"] == 201 and not result["replayed"] for result in answer["results"])
        if accepted != len(items):
            raise InvalidRun(f"Only {accepted} of a batch of {len(items)} were accepted.")

    uvloop.run(_in_parallel(api, BATCH_CONNECTIONS, post, iter(range(0, mails, size))))


def post_steadily(api: Api, mails: int, per_second: int) -> None:
    """Posts at a fixed rate without waiting for replies. Each subject holds the post's time, for the relay."""
    start = time.monotonic() + 0.1

    async def post(session: aiohttp.ClientSession, number: int) -> None:
        await asyncio.sleep(start + number / per_second - time.monotonic())
        await _post(session, "/v1/messages", api.keys[0], _message(api, number) | {"subject": f"t={time.time():.6f}"})

    uvloop.run(_in_parallel(api, CONNECTIONS, post, iter(range(mails))))


def body_of(api: Api, number: int) -> bytes:
    return msgspec.json.encode(_message(api, number))


def _message(api: Api, number: int) -> dict[str, object]:
    return {"to": f"user{number}@example.org", "subject": f"Ticket {number}", **(api.fields or {"text": TEXT})}


async def _in_parallel(
    api: Api, connections: int, post: Callable[[aiohttp.ClientSession, int], Awaitable[None]], numbers: Iterator[int]
) -> None:
    async def send_remaining() -> None:
        for number in numbers:
            await post(session, number)

    async with aiohttp.ClientSession(api.url) as session:
        await asyncio.gather(*(send_remaining() for _ in range(connections)))


async def _post(session: aiohttp.ClientSession, path: str, key: str, body: object, idempotency_key: str = "") -> Any:
    headers = {
        "Authorization": f"Bearer {key}",
        "Content-Type": "application/json",
        "Idempotency-Key": idempotency_key or uuid.uuid4().hex,
    }
    data = body if isinstance(body, bytes) else msgspec.json.encode(body)
    async with session.post(path, data=io.BytesIO(data) if len(data) > 2**20 else data, headers=headers) as response:
        if not response.ok:
            raise InvalidRun(f"POST {path} answered {response.status}: {await response.text()}")
        return msgspec.json.decode(await response.read())
