"""The senders: the Python client with its own retries, at each of the two API processes."""

import asyncio
import contextlib
import itertools
import random
import time

from outboxd_client import ApiError, AsyncClient, Budget, Confirmed, MemoryDrafts
from tests.drill.history import Operation
from tests.drill.relays import GONE, GREYLISTED, WithBackup
from tests.drill.smtp_sender import send_by_smtp
from tests.drill.stage import FAILOVER_SECONDS

BUDGET = Budget(attempt_timeout=2)  # Short, so that a frozen API is retried while it still holds the first attempt.
SENDERS_AN_API = 16
ONE_BY_SMTP_IN = 5
EXPIRES_IN = FAILOVER_SECONDS + 9  # The margin is for slow machines.
TEXT = "drill-mail-text"  # The body of every mail. No other field holds it.
SHARE_SENT_TWICE_AT_ONCE = SHARE_REPEATING_AN_OLD_KEY = 0.02
ONE_BY_TABLE_IN = 5


class Traffic:
    def __init__(self, stage, seed, operations, journal):
        self._stage, self._seed, self._operations, self._journal = stage, seed, operations, journal
        self._clients = [
            AsyncClient(front.route(api.process.url), stage.site.key, drafts=MemoryDrafts(), budget=BUDGET)
            for front, api in zip(stage.fronts, stage.apis, strict=True)
        ]
        self._has_backup = isinstance(stage.relay, WithBackup)
        self._baits = itertools.count()
        self._next_at = 0
        self.begun = 0

    async def flow(self, per_second, until):
        async with asyncio.TaskGroup() as senders:
            for api in [0, 1] * SENDERS_AN_API:
                senders.create_task(self._keep_sending(api, per_second, until))

    def bait(self, recipients=1, if_unsure=None):
        """An operation for a fault to aim at."""
        name = f"bait{next(self._baits)}"
        return self._new(name, [f"{name}.{place}@example.org" for place in range(recipients)], if_unsure)

    async def send(self, operation, api):
        message = {"to": operation.recipients[0], "bcc": operation.recipients[1:] or None, "text": TEXT}
        message |= {"if_unsure": operation.if_unsure, "priority": "high" if "bait" in operation.key else None}
        # A tenth never expires, because only such mail may probe a sick provider.
        message["expires_in"] = EXPIRES_IN if self._has_backup and not operation.key.endswith("0.") else None
        if operation.by_smtp:
            return await send_by_smtp(self._stage, operation, message, self._journal)
        if operation.by_table:
            return await self._stage.table.insert(operation, message, self._journal)
        began = time.time()
        result = await self._clients[api].send(message, key=operation.key)
        operation.first_result = operation.first_result or result.state
        if isinstance(result, Confirmed):
            operation.receipts.add((result.receipt.id, result.receipt.notification_id))
            detail = {"message_id": result.receipt.id, "replayed": result.replayed}
        else:
            detail = {"problem": result.problem and result.problem.code}
        self._journal.note(result.state, key=operation.key, api=api, began=began, attempts=result.attempts, **detail)
        return result

    async def look_up(self, message_id):
        """None while the API cannot say."""
        with contextlib.suppress(ApiError):
            return await self._clients[1].get_message(message_id)

    async def retry_unconfirmed(self):
        for operation in self._operations:
            if not (operation.receipts or operation.committed):
                await self.send(operation, 0)

    async def aclose(self):
        for client in self._clients:
            await client.aclose()

    async def _keep_sending(self, api, per_second, until):
        while not until():
            number, self.begun = self.begun, self.begun + 1
            self._next_at = max(self._next_at + 1 / per_second, time.monotonic())
            await asyncio.sleep(self._next_at - time.monotonic())
            chance = random.Random(f"{self._seed} {number}")
            operation = self._drawn(f"m{number}", chance)
            operation.by_smtp = number % ONE_BY_SMTP_IN == 3
            operation.by_table = number % ONE_BY_TABLE_IN == 1
            if chance.random() < SHARE_SENT_TWICE_AT_ONCE:
                await asyncio.gather(self.send(operation, 0), self.send(operation, 1))
            else:
                await self.send(operation, api)
            if chance.random() < SHARE_REPEATING_AN_OLD_KEY and (old := chance.choice(self._operations)).receipts:
                await self.send(old, api)

    def _drawn(self, name, chance):
        count = chance.choices([1, 2, 3], [80, 10, 10])[0]
        kinds = chance.choices(["", GONE, GREYLISTED], [96, 1, 3], k=count)
        recipients = [f"{kind}{name}.{place}@example.org" for place, kind in enumerate(kinds)]
        return self._new(name, recipients, chance.choice([None, "resend", "hold"]))

    def _new(self, name, recipients, if_unsure):
        self._operations.append(Operation(f"drill-operation-{name}.", recipients, if_unsure))
        return self._operations[-1]
