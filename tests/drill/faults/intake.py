"""Faults of requests, and of the servers that take them."""

import asyncio

from tests.drill.faults.registry import ALL, fault, seen
from tests.drill.senders import BUDGET

ACCEPTING = b'"fingerprint":'  # In the statement that writes new messages, which commits by itself.


@fault("request", weight=22)
async def cut_request_before_commit(stage, traffic, chance):
    api, bait = chance.randrange(2), traffic.bait()
    rule = stage.fronts[api].drop_request(bait.key.encode())
    await traffic.post(bait, api)
    return rule.fired


@fault("request", ALL, weight=22)
async def cut_reply_after_commit(stage, traffic, chance):
    api, bait = chance.randrange(2), traffic.bait()
    rule = stage.fronts[api].drop_reply(bait.key.encode())
    result = await traffic.post(bait, api)
    return rule.fired and result and result.replayed


@fault("request", weight=15)
async def deliver_request_after_its_retry(stage, traffic, chance):
    api, bait = chance.randrange(2), traffic.bait()
    rule = stage.fronts[api].hold(bait.key.encode())
    result = await traffic.post(bait, api)
    rule.release()
    return rule.fired and result


@fault("api", weight=14)
async def cut_api_link_before_commit(stage, traffic, chance):
    rule = stage.api_link.to_primary.drop_request(ACCEPTING)
    return await seen(lambda: rule.fired)


@fault("api", weight=14)
async def cut_api_link_after_commit(stage, traffic, chance):
    rule = stage.api_link.to_primary.drop_reply(ACCEPTING)
    return await seen(lambda: rule.fired)


@fault("api", weight=14)
async def kill_api(stage, traffic, chance):
    return await chance.choice(stage.apis).kill_and_start()


@fault("api", weight=8)
async def freeze_api(stage, traffic, chance):
    async with chance.choice(stage.apis).frozen() as stopped:
        await asyncio.sleep(BUDGET.attempt_timeout + chance.uniform(0.2, 1))
    return stopped


@fault("api", weight=10)
async def kill_smtp(stage, traffic, chance):
    return await stage.smtp.kill_and_start()


@fault("api", weight=5)
async def kill_admin(stage, traffic, chance):
    return await stage.admin.kill_and_start()
