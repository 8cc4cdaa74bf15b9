"""The faults. Each returns true only if it was seen to strike; one that misses is tried again.

A fault is given the stage, the traffic and a seeded source of chance. Those of one target follow one another, and
those of different targets overlap.
"""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

import redis

from outboxd.delivery.results import LEASE_EXPIRED
from tests.drill.relays import worker_of
from tests.drill.stage import LEASE_SECONDS
from tests.drill.traffic import BUDGET, EXPIRES_IN, TEXT
from tests.support import sick
from tests.support.relay import DROP, STORE_THEN_DROP, Hold, Store
from tests.support.resend import error
from tests.support.waiting import eventually

PATIENCE_SECONDS = 30
COMMIT = b"COMMIT\0"  # The terminator tells it from READ COMMITTED.
ACCEPTING = b'"fingerprint":'  # In the statement that writes new messages, which commits by itself.
CLAIMED = TEXT.encode()  # Only the reply to a claim brings a worker a mail's body. A claim too commits by itself.
TLS_RECORD = b"\x17\x03\x03"
MAILBOX_BUSY = "452 4.2.2 Mailbox busy"
SCRIPTED, EVERY_RELAY = ("plain", "deduping"), ("plain", "deduping", "postfix")
# Most mail of these passes expires soon, so they leave out the faults that would stop every worker.
WITH_BACKUP = ("failover", "resend")


class Fault(NamedTuple):
    name: str
    target: str
    relays: tuple[str, ...]
    strike: Callable


FAULTS = []


def fault(target, relays=EVERY_RELAY):
    def register(strike):
        FAULTS.append(Fault(strike.__name__, target, relays, strike))
        return strike

    return register


async def seen(condition):
    with contextlib.suppress(AssertionError):
        return await eventually(condition, PATIENCE_SECONDS)


def past_a_lease(chance):
    return asyncio.sleep(LEASE_SECONDS + chance.uniform(0.2, 1.5))


@fault("request")
async def cut_request_before_commit(stage, traffic, chance):
    api, bait = chance.randrange(2), traffic.bait()
    rule = stage.fronts[api].drop_request(bait.key.encode())
    await traffic.send(bait, api)
    return rule.fired


@fault("request", EVERY_RELAY + WITH_BACKUP)
async def cut_reply_after_commit(stage, traffic, chance):
    api, bait = chance.randrange(2), traffic.bait()
    rule = stage.fronts[api].drop_reply(bait.key.encode())
    result = await traffic.send(bait, api)
    return rule.fired and result and result.replayed


@fault("request")
async def deliver_request_after_its_retry(stage, traffic, chance):
    api, bait = chance.randrange(2), traffic.bait()
    rule = stage.fronts[api].hold(bait.key.encode())
    result = await traffic.send(bait, api)
    rule.release()
    return rule.fired and result


@fault("api")
async def cut_api_link_before_commit(stage, traffic, chance):
    rule = stage.api_link.drop_request(ACCEPTING)
    return await seen(lambda: rule.fired)


@fault("api")
async def cut_api_link_after_commit(stage, traffic, chance):
    rule = stage.api_link.drop_reply(ACCEPTING)
    return await seen(lambda: rule.fired)


@fault("worker link")
async def cut_worker_link_after_commits(stage, traffic, chance):
    """Several in a row, because a worker's commits are of several kinds: claims, settlements and heartbeats."""
    link, rules = stage.worker_link, []
    for _ in range(chance.randint(2, 4)):
        rules += [link.drop_reply(COMMIT), link.drop_reply_containing(CLAIMED)]
    return await seen(lambda: all(rule.fired for rule in rules))


@fault("api")
async def kill_api(stage, traffic, chance):
    api = chance.choice(stage.apis)
    killed = api.kill()
    await api.start()
    return killed


@fault("api")
async def kill_smtp(stage, traffic, chance):
    killed = stage.smtp.kill()
    await stage.smtp.start()
    return killed


@fault("api")
async def freeze_api(stage, traffic, chance):
    with chance.choice(stage.apis).frozen() as stopped:
        await asyncio.sleep(BUDGET.attempt_timeout + chance.uniform(0.2, 1))
    return stopped


@contextlib.asynccontextmanager
async def caught_sending(stage, traffic, bait, hold, *, stored):
    """Yields the worker whose final dot for this bait the relay is sitting on, or None if none came."""
    with stage.relay.rule("dot", Store(hold) if stored else hold, times=1, to=bait.recipients[0]) as rule:
        try:
            caught = await traffic.send(bait, 1) and await seen(lambda: rule.steps)
            yield stage.workers[worker_of(rule.steps[0])] if caught else None
        finally:
            hold.release()


async def lease_lapses(traffic, bait):
    """Waits until another worker has dealt with the bait's first recipient. Returns whether a lease had lapsed."""
    [(message_id, _)] = bait.receipts

    async def dealt_with():
        message = await traffic.look_up(message_id)
        return message and (message["state"] == "held" or message["recipients"][0]["state"] == "sent") and message

    message = await seen(dealt_with)
    return message and any(attempt["reply"] == LEASE_EXPIRED.reply for attempt in message["attempts"])


@fault("worker", SCRIPTED)
async def kill_worker_after_the_dot(stage, traffic, chance):
    """The relay keeps the mail for all but its last recipient, and the worker dies before it can record that."""
    bait = traffic.bait(chance.randint(2, 3), chance.choice([None, "resend", "hold"]))
    with stage.relay.rule("rcpt", MAILBOX_BUSY, to=bait.recipients[-1]):
        async with caught_sending(stage, traffic, bait, Hold(), stored=True) as worker:
            if not worker:
                return False
            worker.kill()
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
            with worker.frozen():
                lapsed = await lease_lapses(traffic, bait)
                hold.release()
        await asyncio.sleep(1)  # A stale write that is rightly ignored leaves no sign to wait for.
    return lapsed


@fault("worker", SCRIPTED)
async def freeze_worker_then_defer(stage, traffic, chance):
    return await answer_after_the_lease(stage, traffic, traffic.bait(2, "resend"), "451 4.3.0 Try later")


@fault("worker", SCRIPTED)
async def freeze_worker_then_defer_held_mail(stage, traffic, chance):
    return await answer_after_the_lease(stage, traffic, traffic.bait(2, "hold"), "451 4.3.0 Try later")


@fault("worker", SCRIPTED)
async def freeze_worker_then_accept(stage, traffic, chance):
    return await answer_after_the_lease(stage, traffic, traffic.bait(2, chance.choice(["resend", "hold"])), None)


@fault("worker")
async def kill_worker(stage, traffic, chance):
    worker = chance.choice(stage.workers)
    killed = worker.kill()
    await worker.start()
    return killed


@fault("worker")
async def freeze_worker(stage, traffic, chance):
    """At any moment, such as inside a transaction."""
    with chance.choice(stage.workers).frozen() as stopped:
        await past_a_lease(chance)
    return stopped


@fault("postgres")
async def crash_postgres_past_a_lease(stage, traffic, chance):
    def recoveries():
        return stage.postgres.child.log.read_text().count("automatic recovery in progress")

    before = recoveries()
    await asyncio.to_thread(stage.postgres.crash)
    await past_a_lease(chance)
    await asyncio.to_thread(stage.postgres.start)
    await asyncio.sleep(2 * LEASE_SECONDS)  # No lease lapses so soon after a restart, and other faults need them to.
    return recoveries() > before


@fault("redis", EVERY_RELAY + WITH_BACKUP)
async def stop_redis(stage, traffic, chance):
    stage.valkey.crash()
    status = stage.valkey.child.process.returncode
    await past_a_lease(chance)
    await asyncio.to_thread(stage.valkey.start)
    return status == -signal.SIGKILL


@fault("redis")
async def wipe_redis(stage, traffic, chance):
    with redis.Redis.from_url(stage.valkey.url) as client:
        client.set("canary", 1)
        client.flushall()
        client.client_kill_filter(_type="pubsub")
        return not client.exists("canary")


@fault("relay", SCRIPTED)
async def stall_relay(stage, traffic, chance):
    hold = Hold()
    with stage.relay.rule("dot", chance.choice([hold, Store(hold)])) as rule:
        await seen(lambda: rule.steps)
        await past_a_lease(chance)
    hold.release()
    return rule.steps


async def answer_some(stage, step, answer, times):
    with stage.relay.rule(step, answer, times=times) as rule:
        return await seen(lambda: len(rule.steps) == times)


@fault("relay", SCRIPTED)
async def throttle(stage, traffic, chance):
    answer = "454 4.7.0 Throttling failure: Maximum sending rate exceeded"
    return await answer_some(stage, chance.choice(["mail", "dot"]), answer, chance.randint(1, 3))


@fault("relay", SCRIPTED)
async def keep_mail_and_lose_replies(stage, traffic, chance):
    return await answer_some(stage, "dot", STORE_THEN_DROP, chance.randint(3, 8))


@fault("relay", SCRIPTED)
async def hang_up_without_keeping(stage, traffic, chance):
    return await answer_some(stage, chance.choice(["rcpt", "data", "dot"]), DROP, chance.randint(3, 8))


@fault("relay", ("postfix",))
async def lose_encrypted_replies(stage, traffic, chance):
    for _ in range(chance.randint(5, 15)):
        rule = stage.relay.link.drop_reply(TLS_RECORD)
        if not await seen(lambda rule=rule: rule.fired):
            return False
        await asyncio.sleep(0.1)  # Or each would strike the handshake that follows the last.
    return True


@fault("relay", ("postfix",))
async def stall_relay_link(stage, traffic, chance):
    rules = [stage.relay.link.hold(TLS_RECORD) for _ in range(3)]
    fired = await seen(lambda: all(rule.fired for rule in rules))
    await past_a_lease(chance)
    for rule in rules:
        rule.release()
    return fired


async def sick_past_an_expiry(stage, step, answer):
    """The first provider stays sick for longer than mail lives. Afterwards it must be used again."""
    relay = stage.relay
    with relay.rule(step, answer) as rule:
        if step == "connect":
            relay.server.hang_up()
        await seen(lambda: rule.steps)
        await asyncio.sleep(EXPIRES_IN + 1)
    if isinstance(answer, Hold):
        answer.release()
    if step == "request":  # The pinned mail that would probe Resend has expired, so it would be left alone for minutes.
        await asyncio.to_thread(stage.site.cli, "resume", "main")
    healed_at = time.time()
    return (
        await seen(lambda: relay.server.copies and relay.server.copies[-1].arrived_at > healed_at + 0.5) and rule.steps
    )


@fault("relay", ("failover",))
async def reject_everything(stage, traffic, chance):
    return await sick_past_an_expiry(stage, *chance.choice(list(sick.REJECTIONS.values())))


@fault("relay", ("failover",))
async def stop_answering(stage, traffic, chance):
    return await sick_past_an_expiry(stage, chance.choice(["connect", "mail", "dot"]), Hold())


@fault("relay", ("failover",))
async def lose_every_reply(stage, traffic, chance):
    return await sick_past_an_expiry(stage, "dot", STORE_THEN_DROP)


@fault("relay", ("resend",))
async def answer_with_errors(stage, traffic, chance):
    status, name = chance.choice([(503, "service_unavailable"), (429, "daily_quota_exceeded"), (422, "something_new")])
    return await sick_past_an_expiry(stage, "request", error(status, name))


@fault("relay", ("resend",))
async def lose_every_response(stage, traffic, chance):
    return await sick_past_an_expiry(stage, "request", chance.choice([STORE_THEN_DROP, Hold()]))
