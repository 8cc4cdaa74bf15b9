"""The person on call, who cancels and replays mail through the admin API while the faults strike."""

import asyncio
import contextlib
import random
import time

import httpx

from tests.drill.history import BAIT, Action

PAUSE_SECONDS = 2
MAX_CANCELLED = 30


class Operator:
    def __init__(self, stage, traffic, seed):
        self._stage, self._traffic, self._chance = stage, traffic, random.Random(f"{seed} operator")
        headers = {"Authorization": f"Bearer {stage.operator_key}"}
        self._http = httpx.AsyncClient(base_url=stage.admin.process.url, headers=headers, timeout=30, trust_env=False)

    async def work(self, until):
        async with self._http:
            while not until():
                for task in (self._cancel_scheduled, self._cancel_the_latest, self._replay_held):
                    with contextlib.suppress(httpx.HTTPError):
                        await task()
                await asyncio.sleep(PAUSE_SECONDS)

    async def _cancel_scheduled(self):
        """This cancel nearly always comes in time, however quick the workers are."""
        operation = self._traffic.scheduled(seconds=self._chance.uniform(1, 4))
        await self._traffic.post(operation, 1)
        await self._cancel([operation])

    async def _cancel_the_latest(self):
        """Races the workers for mail that was just accepted."""
        await self._cancel(list(self._traffic.senders.recent)[-self._chance.randint(1, MAX_CANCELLED) :])

    async def _cancel(self, operations):
        """Afterwards it undoes about half with a replay."""
        keys = {min(one.receipts)[0]: one.key for one in operations if one.receipts and BAIT not in one.key}
        cancelled = await self._act("cancel", keys)
        await self._act("replay", {id: key for id, key in cancelled.items() if self._chance.random() < 0.5})

    async def _replay_held(self):
        held = await self._find(state="held", since="30s")
        keys = {id: key for id, key in held.items() if BAIT not in key}
        await self._act("replay", keys, allow_duplicates=self._chance.random() < 0.3)

    async def _act(self, action, keys, **options):
        """Takes keys by message ID, and returns those for which the action was confirmed."""
        if not keys:
            return {}
        asked_at, confirmed = time.time(), {}
        try:
            asked = {"action": action, "ids": list(keys), "reason": "drill"} | options
            run = (await self._http.post("/v1/runs", json=asked)).raise_for_status().json()["run"]
            ended_at, changed = time.time(), sum(run["changed"].values())
            if changed == len(keys):
                confirmed = keys
            elif changed and action == "cancel":  # A run gives only counts.
                confirmed = await self._find(ids=list(keys), state="cancelled")
        finally:
            for message_id, key in keys.items():
                confirmed_at = ended_at if message_id in confirmed else None
                self._stage.journal.record(Action(key, action, asked_at, confirmed_at, **options))
        return confirmed

    async def _find(self, **filters):
        """Returns the keys of the matching messages, by ID."""
        found = (await self._http.get("/v1/messages", params=filters | {"limit": 200})).raise_for_status().json()
        return {message["id"]: message["idempotency_key"] for message in found["messages"]}
