"""Plans a pass's faults from its seed, and strikes with each when its turn comes."""

import asyncio
import random
import time
import traceback
from typing import NamedTuple

from tests.drill.faults import FAULTS, Fault
from tests.drill.faults.registry import seen

TRIES_A_FAULT = 4
LAST_FAULT_AT = 0.95  # Of the messages. A fault may have to wait for others of its target.


class Planned(NamedTuple):
    after_messages: int
    fault: Fault


def plan(drill, seed):
    """Every kind comes up once, and then each as often as its weight says."""
    chance = random.Random(f"{seed} {drill.name}")
    by_name = {fault.name: fault for fault in FAULTS if drill.name in fault.passes}
    kinds = [by_name[name] for name in drill.kinds or by_name]
    count = drill.faults or len(kinds)
    turns = [(turn / kind.weight, chance.random(), kind) for kind in kinds for turn in range(count)]
    faults = chance.sample([kind for _, _, kind in sorted(turns)[:count]], count)
    moments = sorted(chance.randrange(int(drill.messages * LAST_FAULT_AT) + 1) for _ in faults)
    return [Planned(moment, fault) for moment, fault in zip(moments, faults, strict=True)]


class Schedule:
    def __init__(self, drill, seed, stage, traffic, witness, verdict):
        self._seed, self._stage, self._traffic, self._witness, self._verdict = seed, stage, traffic, witness, verdict
        self._planned = plan(drill, seed)
        self.left = len(self._planned)

    async def run(self):
        async with asyncio.TaskGroup() as targets:
            for target in {one.fault.target for one in self._planned}:
                targets.create_task(self._strike_at(target))

    async def _strike_at(self, target):
        for number, (after_messages, fault) in enumerate(self._planned):
            if fault.target == target:
                while self._traffic.senders.confirmed < after_messages:
                    await asyncio.sleep(0.05)
                chance = random.Random(f"{self._seed} fault {number}")
                for _ in range(TRIES_A_FAULT):
                    if await self._try(number, fault, chance):
                        break
                else:
                    self._verdict.note("every_fault_fired", f"{fault.name}, number {number}, missed each time")
                self.left -= 1

    async def _try(self, number, fault, chance):
        """Begins only once another message has been confirmed, so that no fault strikes a system that is down."""
        senders, note, figures = self._traffic.senders, self._stage.journal.note, self._verdict.figures
        confirmed = senders.confirmed
        if not await seen(lambda: senders.confirmed > confirmed, timeout=60):
            return False
        began = time.monotonic()
        note("fault.begins", number=number, fault=fault.name, confirmed=confirmed, backlog=self._witness.backlog)
        try:
            fired = bool(await fault.strike(self._stage, self._traffic, chance))
        except Exception:
            self._verdict.note("every_fault_fired", f"{fault.name}, number {number}: {traceback.format_exc()}")
            fired = False
        seconds = round(time.monotonic() - began, 2)
        note("fault.fired" if fired else "fault.missed", number=number, fault=fault.name, seconds=seconds)
        figures["faults" if fired else "misses, not counted"][fault.name] += 1
        return fired
