"""Faults of providers."""

import asyncio
import time

from tests.drill.faults.registry import SCRIPTED, fault, past_a_lease, seen, until_mail_is_stuck
from tests.drill.traffic import EXPIRES_IN
from tests.support import sick
from tests.support.relay import DROP, STORE_THEN_DROP, Hold, Store
from tests.support.resend import error

TLS_RECORD = b"\x17\x03\x03"


@fault("relay", SCRIPTED, weight=4)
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


@fault("relay", SCRIPTED, weight=12)
async def throttle(stage, traffic, chance):
    answer = "454 4.7.0 Throttling failure: Maximum sending rate exceeded"
    return await answer_some(stage, chance.choice(["mail", "dot"]), answer, chance.randint(1, 3))


@fault("relay", SCRIPTED, weight=14)
async def keep_mail_and_lose_replies(stage, traffic, chance):
    return await answer_some(stage, "dot", STORE_THEN_DROP, chance.randint(3, 8))


@fault("relay", SCRIPTED, weight=14)
async def hang_up_without_keeping(stage, traffic, chance):
    return await answer_some(stage, chance.choice(["rcpt", "data", "dot"]), DROP, chance.randint(3, 8))


@fault("relay", ("postfix",), weight=20)
async def lose_encrypted_replies(stage, traffic, chance):
    for _ in range(chance.randint(5, 15)):
        rule = stage.relay.link.drop_reply(TLS_RECORD)
        if not await seen(lambda rule=rule: rule.fired):
            return False
        await asyncio.sleep(0.1)  # Or each would strike the handshake that follows the last.
    return True


@fault("relay", ("postfix",), weight=10)
async def stall_relay_link(stage, traffic, chance):
    rules = [stage.relay.link.hold(TLS_RECORD) for _ in range(3)]
    fired = await seen(lambda: all(rule.fired for rule in rules))
    await past_a_lease(chance)
    for rule in rules:
        rule.release()
    return fired


async def fall_sick(stage, traffic, step, answer):
    """The backup must take over from the first provider, and afterwards the first must be used again."""
    relay = stage.relay
    with relay.rule(step, answer) as rule:
        if step == "connect":
            relay.servers["main"].hang_up()
        await seen(lambda: rule.steps)
        sick_at = time.time()
        if traffic.drill.always_sending:  # For longer than mail lives, so that mail which is left there expires.
            await asyncio.sleep(EXPIRES_IN + 1)
        failed_over = await seen(lambda: relay.took_mail("backup", since=sick_at + 0.5), timeout=10)
    if isinstance(answer, Hold):
        answer.release()
    if step == "request":  # The pinned mail that would probe Resend has expired, so it would be left alone for minutes.
        await asyncio.to_thread(stage.site.cli, "resume", "main")
    healed_at = time.time()
    return await seen(lambda: relay.took_mail("main", since=healed_at + 0.5)) and rule.steps and failed_over


@fault("relay", ("main", "failover"), weight=6)
async def reject_everything(stage, traffic, chance):
    return await fall_sick(stage, traffic, *chance.choice(list(sick.REJECTIONS.values())))


@fault("relay", ("main", "failover"), weight=3)
async def stop_answering(stage, traffic, chance):
    return await fall_sick(stage, traffic, chance.choice(["connect", "mail", "dot"]), Hold())


@fault("relay", ("main", "failover"), weight=2)
async def lose_every_reply(stage, traffic, chance):
    return await fall_sick(stage, traffic, "dot", STORE_THEN_DROP)


@fault("relay", ("main",))
async def reject_at_both_providers(stage, traffic, chance):
    with stage.relay.rule(*chance.choice(list(sick.REJECTIONS.values())), providers=("main", "backup")) as rule:
        await until_mail_is_stuck()
    return rule.steps


@fault("relay", ("resend",))
async def answer_with_errors(stage, traffic, chance):
    status, name = chance.choice([(503, "service_unavailable"), (429, "daily_quota_exceeded"), (422, "something_new")])
    return await fall_sick(stage, traffic, "request", error(status, name))


@fault("relay", ("resend",))
async def lose_every_response(stage, traffic, chance):
    return await fall_sick(stage, traffic, "request", chance.choice([STORE_THEN_DROP, Hold()]))
