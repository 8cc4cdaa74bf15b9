"""Faults of workers."""

import asyncio
import contextlib

from outboxd.delivery.results import LEASE_EXPIRED
from tests.drill.faults.registry import SCRIPTED, fault, past_a_lease, seen, until_mail_is_stuck
from tests.drill.relays import worker_of
from tests.drill.senders import TEXT
from tests.support.relay import Hold, Store

COMMIT = b"COMMIT\0"  # The terminator tells it from READ COMMITTED.
CLAIMED = TEXT.encode()  # Only the reply to a claim brings a worker a mail's body. A claim too commits by itself.
MAILBOX_BUSY = "452 4.2.2 Mailbox busy"


@fault("worker link", weight=25)
async def cut_worker_link_after_commits(stage, traffic, chance):
    """Several in a row, because a worker's commits are of several kinds: claims, settlements and heartbeats."""
    link, rules = stage.worker_link.to_primary, []
    for _ in range(chance.randint(2, 4)):
        rules += [link.drop_reply(COMMIT), link.drop_reply_containing(CLAIMED)]
    return await seen(lambda: all(rule.fired for rule in rules))


@contextlib.asynccontextmanager
async def caught_sending(stage, traffic, bait, hold, *, stored):
    """Yields the worker whose final dot for this bait the relay is sitting on, or None if none came."""
    with stage.relay.rule("dot", Store(hold) if stored else hold, times=1, to=bait.recipients[0]) as rule:
        try:
            caught = await traffic.post(bait, 1) and await seen(lambda: rule.steps)
            yield stage.workers[worker_of(rule.steps[0])] if caught else None
        finally:
            hold.release()


async def lease_lapses(traffic, bait):
    """Waits until another worker has dealt with the bait's first recipient. Returns whether a lease had lapsed."""
    [(message_id, _)] = bait.receipts

    async def dealt_with():
        message = await traffic.senders.look_up(message_id)
        return message and (message["state"] == "held" or message["recipients"][0]["state"] == "sent") and message

    message = await seen(dealt_with)
    return message and any(attempt["reply"] == LEASE_EXPIRED.reply for attempt in message["attempts"])


@fault("worker", SCRIPTED, weight=6)
async def kill_worker_after_the_dot(stage, traffic, chance):
    """The relay keeps the mail for all but its last recipient, and the worker dies before it can record that."""
    bait = traffic.bait(chance.randint(2, 3), chance.choice([None, "resend", "hold"]))
    with stage.relay.rule("rcpt", MAILBOX_BUSY, to=bait.recipients[-1]):
        async with caught_sending(stage, traffic, bait, Hold(), stored=True) as worker:
            if not worker:
                return False
            await worker.kill()
    await worker.start()
    return await lease_lapses(traffic, bait)


async def answer_after_the_lease(stage, traffic, bait, answer):
    """A worker sleeps through its lease, and wakes to the relay's answer. The bait's second recipient keeps being
    deferred until that worker has spoken, so that there is still a row for it to spoil."""
    hold = Hold(answer)
    with stage.relay.rule("rcpt", MAILBOX_BUSY, to=bait.recipients[1]):
        async with caught_sending(stage, traffic, bait, hold, stored=answer is None) as worker:
            if not worker:
                return False
            async with worker.frozen():
                lapsed = await lease_lapses(traffic, bait)
                hold.release()
        await asyncio.sleep(1)  # A stale write that is rightly ignored leaves no sign to wait for.
    return lapsed


@fault("worker", SCRIPTED, weight=3)
async def freeze_worker_then_defer(stage, traffic, chance):
    return await answer_after_the_lease(stage, traffic, traffic.bait(2, "resend"), "451 4.3.0 Try later")


@fault("worker", SCRIPTED, weight=3)
async def freeze_worker_then_defer_held_mail(stage, traffic, chance):
    return await answer_after_the_lease(stage, traffic, traffic.bait(2, "hold"), "451 4.3.0 Try later")


@fault("worker", SCRIPTED, weight=3)
async def freeze_worker_then_accept(stage, traffic, chance):
    return await answer_after_the_lease(stage, traffic, traffic.bait(2, chance.choice(["resend", "hold"])), None)


@fault("worker", weight=14)
async def kill_worker(stage, traffic, chance):
    return await chance.choice(stage.workers).kill_and_start()


@fault("worker", weight=5)
async def freeze_worker(stage, traffic, chance):
    """At any moment, such as inside a transaction."""
    async with chance.choice(stage.workers).frozen() as stopped:
        await past_a_lease(chance)
    return stopped


@fault("worker", ("main",))
async def freeze_every_worker(stage, traffic, chance):
    async with contextlib.AsyncExitStack() as stack:
        stopped = [await stack.enter_async_context(worker.frozen()) for worker in stage.workers]
        await until_mail_is_stuck()
    return all(stopped)
