"""One pass of the drill: plans faults from a seed, sends through them, and gathers the history."""

import asyncio
import contextlib
import itertools
import random
from typing import NamedTuple

import uvloop

from tests.drill.faults import FAULTS, Fault
from tests.drill.history import History, Journal
from tests.drill.relays import RELAYS
from tests.drill.stage import Stage
from tests.drill.traffic import Traffic
from tests.drill.witness import Witness
from tests.support.waiting import eventually

TRIES_A_FAULT = 4
DRAIN_SECONDS = 60


class Pass(NamedTuple):
    relay: str
    messages: int  # At least: sending goes on until the last fault is over.
    faults: int | None = None  # None for one of each kind.
    per_second: float = 500
    kinds: tuple[str, ...] = ()  # Empty for all that suit the relay.


class Planned(NamedTuple):
    after_messages: int
    fault: Fault


def plan(drill, seed):
    """Every kind comes up once before any comes up again."""
    chance = random.Random(f"{seed} {drill.relay}")
    by_name = {fault.name: fault for fault in FAULTS if drill.relay in fault.relays}
    kinds = [by_name[name] for name in drill.kinds or by_name]
    rounds = itertools.chain.from_iterable(chance.sample(kinds, len(kinds)) for _ in itertools.count())
    moments = sorted(chance.randrange(drill.messages) for _ in range(drill.faults or len(kinds)))
    return [Planned(moment, next(rounds)) for moment in moments]


def run(drill, seed, folder, source=None):
    """Leaves events.jsonl and the processes' logs in `folder`."""
    history, journal = History(deduping=drill.relay == "deduping"), Journal()
    journal.note("drill", seed=seed, **drill._asdict())
    with contextlib.ExitStack() as stack:
        stack.callback(journal.write, folder / "events.jsonl")
        stage = Stage(stack, RELAYS[drill.relay](stack), folder, source, history.deaths)
        witness = Witness(stage)
        uvloop.run(_send_through_faults(drill, seed, stage, witness, history, journal))

        for at, copy in stage.relay.copies():
            history.copies.append(copy)
            journal.note("copy", at, **copy._asdict())
        for at, change in witness.changes():
            history.changes.append(change)
            journal.note("change", at, **change._asdict())
        history.refused = stage.relay.refused
        history.messages = list(witness.messages(history.copies))
    return history


async def _send_through_faults(drill, seed, stage, witness, history, journal):
    await asyncio.gather(*(service.start() for service in stage.services))
    planned = plan(drill, seed)

    async def strike_at(target):
        for number, (after_messages, fault) in enumerate(planned):
            if fault.target == target:
                while traffic.begun < after_messages:
                    await asyncio.sleep(0.01)
                fired = await strike(number, fault)
                (history.fired if fired else history.unfired).append(fault.name)

    async def strike(number, fault):
        chance = random.Random(f"{seed} fault {number}")
        for _ in range(TRIES_A_FAULT):
            journal.note("fault.begins", number=number, fault=fault.name, after_messages=traffic.begun)
            fired = await fault.strike(stage, traffic, chance)
            journal.note("fault.fired" if fired else "fault.missed", number=number, fault=fault.name)
            if fired:
                return True
        return False

    def enough():
        return traffic.begun >= drill.messages and len(history.fired + history.unfired) == len(planned)

    async with contextlib.aclosing(Traffic(stage, seed, history.operations, journal)) as traffic:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(traffic.flow(drill.per_second, until=enough))
            for target in {one.fault.target for one in planned}:
                tasks.create_task(strike_at(target))
        for service in stage.services:
            if not service.is_alive():
                await service.start()
        await traffic.retry_unconfirmed()

    with contextlib.suppress(AssertionError):  # The checker names whatever is stuck.
        await eventually(stage.table.is_empty, DRAIN_SECONDS)
        await eventually(lambda: asyncio.to_thread(witness.all_finished), DRAIN_SECONDS)
    # A late copy or a late write could still come from a worker, so the record closes only once they have gone.
    for worker, clean in zip(stage.workers, await asyncio.gather(*(w.stop() for w in stage.workers)), strict=True):
        if not clean:
            history.deaths.append(f"{worker.process.log_path.name} did not stop cleanly")
