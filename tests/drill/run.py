"""One pass of the drill: sends through the faults, waits for the rest to go, and checks the record."""

import asyncio
import contextlib
import time

import uvloop

from tests.drill import relays
from tests.drill.checker import Verdict
from tests.drill.journal import Journal
from tests.drill.operators import Operator
from tests.drill.schedule import Schedule
from tests.drill.senders import Senders
from tests.drill.stage import Stage
from tests.drill.traffic import Traffic
from tests.drill.witness import Witness

PROGRESS_SECONDS = 15
STALLED_SECONDS, MAX_BACKLOG = 90, 5000


def run(drill, seed, folder, source=None, say=lambda line: None):
    """Returns the verdict. Leaves the records, events.jsonl and the processes' logs in `folder`."""
    verdict = Verdict()
    with contextlib.ExitStack() as stack:
        journal = stack.enter_context(contextlib.closing(Journal(folder)))
        journal.note("drill", name=drill.name, seed=seed)
        stage = Stage(stack, drill, journal, folder, source)
        witness = Witness(stage)
        uvloop.run(_exercise(drill, seed, stage, witness, verdict, say))
        say("reading every message back")
        stage.relay.finish()
        witness.record_the_end()
        facts = {"samples": witness.samples(), "always_sending": drill.always_sending}
        counted = witness.quotas_used()
    for death in sorted(stage.deaths):
        verdict.note("processes_stay_up", death)
    say("checking")
    for history in journal.histories(deduping=drill.relay is relays.deduping, **facts):
        verdict.add(history)
    verdict.check_quotas(drill.quotas, counted)
    return verdict


async def _exercise(drill, seed, stage, witness, verdict, say):
    await asyncio.gather(*(service.start() for service in stage.services))
    async with contextlib.aclosing(Senders(stage)) as senders:
        traffic = Traffic(drill, seed, senders, witness)
        schedule, over = Schedule(drill, seed, stage, traffic, witness, verdict), asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(traffic.flow(until=over.is_set))
            tasks.create_task(Operator(stage, traffic, seed).work(until=over.is_set))
            tasks.create_task(witness.watch_backlog(until=over.is_set))
            striking = tasks.create_task(schedule.run())
            try:
                if not await _wait_for_the_end(drill, senders, schedule, witness, say):
                    verdict.note("the_system_recovers", f"mail was not taken, or not sent, for {STALLED_SECONDS} s")
            finally:
                over.set()
                striking.cancel()
        for service in stage.services:
            if not service.is_alive():
                await service.start()
        await traffic.retry_unconfirmed()
    await _drain(witness)
    # A late copy or a late write could still come from a worker, so the record closes only once they have gone.
    await asyncio.gather(*(worker.stop() for worker in stage.workers))


async def _wait_for_the_end(drill, senders, schedule, witness, say):
    """Returns False if the system has stalled."""
    confirmed, moved_at, said_at = 0, time.monotonic(), time.monotonic()
    while senders.confirmed < drill.messages or schedule.left:
        await asyncio.sleep(0.1)
        now = time.monotonic()
        if senders.confirmed > confirmed and witness.backlog <= MAX_BACKLOG:
            confirmed, moved_at = senders.confirmed, now
        if now - moved_at > STALLED_SECONDS:
            return False
        if now - said_at > PROGRESS_SECONDS:
            said_at = now
            say(f"{senders.confirmed:,} confirmed, {witness.backlog:,} unsent, {schedule.left:,} faults to come")
    return True


async def _drain(witness):
    """Waits for as long as the work left keeps falling. The checker names whatever is stuck."""
    least, fell_at = float("inf"), time.monotonic()
    while (left := await asyncio.to_thread(witness.work_left)) and time.monotonic() - fell_at < STALLED_SECONDS:
        if left < least:
            least, fell_at = left, time.monotonic()
        await asyncio.sleep(0.1)
