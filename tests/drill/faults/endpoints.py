"""Faults of the webhook endpoints."""

import asyncio

from tests.drill.faults.registry import fault, seen
from tests.drill.stage import WEBHOOK_TIMEOUT_SECONDS
from tests.support.scripted import DROP, Hold


async def answer_for(stage, answer, seconds):
    steps = []
    stage.receiver.script = lambda step: steps.append(step) or answer
    try:
        await seen(lambda: steps)
        await asyncio.sleep(seconds)
    finally:
        stage.receiver.script = None
    return steps


@fault("endpoint", weight=16)
async def refuse_webhooks(stage, traffic, chance):
    return await answer_for(stage, chance.choice([400, 429, 500, 503]), chance.uniform(0.1, 0.5))


@fault("endpoint", weight=16)
async def hang_up_on_webhooks(stage, traffic, chance):
    return await answer_for(stage, DROP, chance.uniform(0.1, 0.5))


@fault("endpoint", weight=6)
async def stall_webhooks(stage, traffic, chance):
    hold = Hold(DROP)
    steps = await answer_for(stage, hold, WEBHOOK_TIMEOUT_SECONDS + chance.uniform(0.2, 1))
    hold.release()
    return steps
