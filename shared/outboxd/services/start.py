"""Starts leases. A mail may reach a provider only once its lease is started, so only such mail is ever in doubt."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from outboxd.delivery.model import ProviderInfo
from outboxd.services.pacing import ReplayPacer
from outboxd.services.save import save_deliveries
from outboxd.store.queue import deliveries, leases, providers
from outboxd.store.queue.claims import Claim

RESERVE_AHEAD_SECONDS = 0.25


class StartRequest(NamedTuple):
    provider: ProviderInfo
    claims: Sequence[Claim]
    rate_per_second: float | None = None
    recipients: Sequence[int] = ()  # How many each claim has. Only a rate limit needs it.


class StartResult(NamedTuple):
    """A claim that is neither started nor lost is still reserved: the rate limit had no room for it."""

    delays: dict[Claim, float]  # For each started claim, the seconds until its turn under the rate limit.
    lost: set[Claim]
    next_turn_in: float = 0


def start(connection: Connection, request: StartRequest, held: Collection[Claim], pacer: ReplayPacer) -> StartResult:
    """Start the requested claims that are among `held`, which must be locked."""
    lost = {claim for claim in request.claims if claim not in held}
    wait = 0.0
    if rate := request.rate_per_second:
        delays = {}
        wait = began = max(0, providers.lock_rate_limit(connection, request.provider.name))
        for claim, recipients in zip(request.claims, request.recipients, strict=True):
            if claim not in lost and wait <= RESERVE_AHEAD_SECONDS:
                if pacer.take_turn(claim):
                    delays[claim] = wait
                    wait += recipients / rate
                else:
                    lost.add(claim)
        providers.reserve(connection, request.provider.name, wait - began)
    else:
        lost |= {claim for claim in request.claims if claim in held and not pacer.take_turn(claim)}
        delays = {claim: 0.0 for claim in request.claims if claim not in lost}
    leases.mark_started(connection, [message_id for message_id, _ in delays], request.provider)
    return StartResult(delays, lost, wait)


def release_unacknowledged(connection: Connection, token: str) -> None:
    """Release the rows of a claim whose reply was lost. Nothing was sent, so no attempt is recorded."""
    locked = deliveries.lock_readable(connection, leases.leased_under(connection, token))
    released = [delivery for delivery in locked if delivery.lease and delivery.lease.token == token]
    for delivery in released:
        delivery.lease = None
    save_deliveries(connection, released)
