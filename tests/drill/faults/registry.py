"""What the faults share. Each returns true only if it was seen to strike; one that misses is tried again.

A fault is given the stage, the traffic and a seeded source of chance. Those of one target follow one another, and
those of different targets overlap.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from tests.drill.checks.status import GRACE_SECONDS
from tests.drill.stage import LEASE_SECONDS
from tests.support.waiting import eventually

PATIENCE_SECONDS = 30
SCRIPTED = ("main", "plain", "deduping")
WITH_OUTAGES = (*SCRIPTED, "postfix")
ALL = (*WITH_OUTAGES, "failover", "resend")


class Fault(NamedTuple):
    name: str
    target: str
    passes: tuple[str, ...]
    weight: float  # How often it comes up, beside the others of its pass. Long outages are rare.
    strike: Callable


FAULTS = []


def fault(target, passes=WITH_OUTAGES, weight=1):
    def register(strike):
        FAULTS.append(Fault(strike.__name__, target, passes, weight, strike))
        return strike

    return register


async def seen(condition, timeout=PATIENCE_SECONDS):
    with contextlib.suppress(AssertionError):
        return await eventually(condition, timeout)


def past_a_lease(chance):
    return asyncio.sleep(LEASE_SECONDS + chance.uniform(0.2, 1.5))


def until_mail_is_stuck():
    """Long enough for `status` to be sampled after its grace."""
    return asyncio.sleep(GRACE_SECONDS + 3)
