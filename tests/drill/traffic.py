"""What is sent, and when: a steady flow of single messages, and beside it batches for volume."""

import asyncio
import itertools
import random
import time

from outboxd_client.batch import MAX_ITEMS
from tests.drill.history import BAIT, CAPPED, COUNTED, ROUTED, WITH_UNSUBSCRIBE, Operation
from tests.drill.relays import GONE, GREYLISTED
from tests.drill.senders import PATIENT
from tests.drill.stage import FAILOVER_SECONDS

SINGLE_WAYS = {"post": 3, "smtp": 1, "table": 1}  # With their weights.
BULK_WAYS = {"batch": 24, "table": 1}
SINGLE_SENDERS, BULK_SENDERS = 16, 4
BATCHES_A_SECOND = 5
BACKLOG_SECONDS = 2  # Bulk senders wait while more is unsent than they post in this time.
SHARE_SENT_TWICE_AT_ONCE = SHARE_REPEATING_AN_OLD_KEY = 0.02
SHARE_EXPIRING, SHARE_SCHEDULED, SHARE_CAPPED, SHARE_TRACED = 0.02, 0.05, 0.02, 0.3
EXPIRES_IN = FAILOVER_SECONDS + 9  # The margin is for slow machines.


class Pace:
    """Spaces out messages. After an outage, it makes up for at most `catch_up_seconds` of lost time."""

    def __init__(self, per_second, catch_up_seconds):
        self._per_second, self._catch_up_seconds = per_second, catch_up_seconds
        self._next_at = time.monotonic()

    async def wait(self, messages):
        at = max(self._next_at, time.monotonic() - self._catch_up_seconds)
        self._next_at = at + messages / self._per_second
        await asyncio.sleep(at - time.monotonic())


class Traffic:
    """Each sender keeps to one API process, so it has to sit out that one's faults."""

    def __init__(self, drill, seed, senders, witness):
        self.drill, self._seed, self.senders, self._witness = drill, seed, senders, witness
        self._numbers = itertools.count()

    async def flow(self, until):
        singles, bulk = Pace(self.drill.singles_a_second, 0), Pace(self.drill.bulk_a_second, 120)
        apis = (0, 1, PATIENT)
        async with asyncio.TaskGroup() as tasks:
            for number in range(SINGLE_SENDERS):
                tasks.create_task(
                    self._send_singles(self._chance(f"single {number}"), apis[number % 3], singles, until)
                )
            for number in range(BULK_SENDERS):
                tasks.create_task(self._send_bulk(self._chance(f"bulk {number}"), number % 2, bulk, until))

    def bait(self, recipients=1, if_unsure=None):
        """An operation for a fault to aim at."""
        return self._new([""] * recipients, BAIT, if_unsure=if_unsure)

    def scheduled(self, seconds):
        return self._new([""], send_at=time.time() + seconds)

    async def post(self, operation, api):
        """Returns the client's result."""
        return (await self.senders.send([operation], api))[0]

    async def retry_unconfirmed(self):
        for operation in list(self.senders.unconfirmed.values()):
            await self.senders.send([operation], 1)

    async def _send_singles(self, chance, api, pace, until):
        while not until():
            await pace.wait(1)
            await self._send(chance, [self._drawn(chance, _choose(chance, SINGLE_WAYS))], api)
            if chance.random() < SHARE_REPEATING_AN_OLD_KEY and self.senders.recent:
                await self.senders.send([self.senders.recent[0]], api)

    async def _send_bulk(self, chance, api, pace, until):
        while not until():
            if self._witness.backlog > BACKLOG_SECONDS * self.drill.bulk_a_second:
                await asyncio.sleep(0.05)
                continue
            size = chance.randint(2, min(MAX_ITEMS, 2 * self.drill.bulk_a_second // BATCHES_A_SECOND))
            way = _choose(chance, BULK_WAYS)
            await pace.wait(size)
            operations = [self._drawn(chance, way) for _ in range(size)]
            await self._send(chance, operations, api)
            while (left := [one for one in operations if not one.confirmed_at]) and not until():
                await asyncio.sleep(0.5)
                await self.senders.send(left, api)

    async def _send(self, chance, operations, api):
        apis = (0, 1) if chance.random() < SHARE_SENT_TWICE_AT_ONCE else (api,)
        await asyncio.gather(*(self.senders.send(operations, api) for api in apis))

    def _drawn(self, chance, way):
        stream = chance.choices([None, COUNTED, WITH_UNSUBSCRIBE, ROUTED], [60, 28, 10, 2])[0]
        if stream == ROUTED and way == "smtp":  # Resend could not carry it.
            stream = None
        count = 1 if stream == WITH_UNSUBSCRIBE else chance.choices([1, 2, 3], [90, 5, 5])[0]
        operation = self._new(
            chance.choices(["", GONE, GREYLISTED], [997, 1, 2] if way == "batch" else [96, 1, 3], k=count),
            way=way,
            account="bulk" if way == "batch" else "acme",
            if_unsure=chance.choice([None, "resend", "hold"]),
            stream=stream,
            trace_id=chance.randbytes(16).hex() if chance.random() < SHARE_TRACED else None,
        )
        # Some mail must never expire, because only such mail may probe a sick provider.
        if operation.stream != ROUTED and chance.random() < (0.9 if self.drill.always_sending else SHARE_EXPIRING):
            operation.expires_in = EXPIRES_IN
        elif way == "post" and chance.random() < SHARE_SCHEDULED:
            operation.send_at = time.time() + chance.uniform(0.5, 3)
        elif way == "post" and chance.random() < SHARE_CAPPED:
            operation.stream = CAPPED
        return operation

    def _new(self, kinds, purpose="mail", **fields):
        name = f"m{next(self._numbers)}."
        recipients = [f"{kind}{name}{place}@example.org" for place, kind in enumerate(kinds)]
        return Operation(f"drill-{purpose}-key-{name}", recipients, **fields)

    def _chance(self, name):
        return random.Random(f"{self._seed} {name}")


def _choose(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]
