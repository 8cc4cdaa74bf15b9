"""Measures the Python client against the real API."""

import asyncio
import time
from collections.abc import Iterator

from bench import load
from bench.lab import InvalidRun, Lab
from bench.report import Row
from bench.sides import Outboxd
from outboxd_client import AsyncClient, Client, DraftStore, MemoryDrafts, Message, SqliteDrafts

TASKS = 32
MESSAGE: Message = {"to": "ada@example.org", "text": load.TEXT}


def client(lab: Lab) -> Iterator[Row]:
    with Outboxd.running(lab) as side:
        stores: dict[str, DraftStore] = {
            "memory": MemoryDrafts(),
            "SQLite": SqliteDrafts(side.deployment.folder / "db"),
        }
        for kind, send in (("sync", _send_sync), (f"async, {TASKS} tasks", _send_async), ("batch", _send_batch)):
            for store, drafts in stores.items():
                seconds = []
                for mails in (lab.mails(400), lab.mails(4000)):
                    began = time.perf_counter()
                    if send(side.api, drafts, mails) != mails:
                        raise InvalidRun("A send was not confirmed.")
                    seconds.append(time.perf_counter() - began)
                name = f"Client, {kind}, {store}: 400 to 4,000 sends"
                yield Row(name, " s", seconds[1], seconds[0], "usual size", at_most=10)


def _send_sync(api: load.Api, drafts: DraftStore, mails: int) -> int:
    with Client(api.url, api.keys[0], drafts=drafts) as sender:
        return sum(bool(sender.send(MESSAGE)) for _ in range(mails))


def _send_batch(api: load.Api, drafts: DraftStore, mails: int) -> int:
    with Client(api.url, api.keys[0], drafts=drafts) as sender:
        return sum(map(bool, sender.send_batch([MESSAGE] * mails)))


def _send_async(api: load.Api, drafts: DraftStore, mails: int) -> int:
    remaining = iter(range(mails))

    async def send_remaining(sender: AsyncClient) -> int:
        return sum([bool(await sender.send(MESSAGE)) for _ in remaining])

    async def run() -> int:
        async with AsyncClient(api.url, api.keys[0], drafts=drafts) as sender:
            return sum(await asyncio.gather(*(send_remaining(sender) for _ in range(TASKS))))

    return asyncio.run(run())
