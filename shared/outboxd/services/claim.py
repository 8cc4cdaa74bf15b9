"""Claims that take more than the one statement in `store/queue/claims.py`."""

import math

from sqlalchemy import Connection

from outboxd.services.save import save_deliveries
from outboxd.store.queue import claims, deliveries, providers
from outboxd.store.queue.claims import ClaimRequest, ClaimResult

RESERVE_AHEAD_SECONDS = 0.25


def claim_at_rate(connection: Connection, request: ClaimRequest, per_second: float) -> ClaimResult:
    """Claim mail, and reserve time for each recipient under a rate limit that all workers share."""
    if (wait := providers.lock_rate_limit(connection, request.provider)) > RESERVE_AHEAD_SECONDS:
        return ClaimResult([], more=True, wait=wait)
    result = claims.claim(connection, request, math.ceil(per_second * RESERVE_AHEAD_SECONDS))
    if not result.claimed:
        return result
    seconds = sum(one.rate_cost() for one in result.claimed) / per_second
    return result._replace(wait=providers.reserve(connection, request.provider, seconds))


def release_unacknowledged(connection: Connection, token: str) -> None:
    """Release the rows of a claim whose reply was lost. Nothing was sent, so no attempt is recorded."""
    locked = deliveries.lock(connection, claims.leased_under(connection, token))
    released = [delivery for delivery in locked if delivery.lease and delivery.lease.token == token]
    for delivery in released:
        delivery.lease = None
    save_deliveries(connection, released)
