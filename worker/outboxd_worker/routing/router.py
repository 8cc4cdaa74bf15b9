"""Decides which provider sends each mail. Failover happens here."""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from outboxd.delivery.breaker import BreakerKey
from outboxd.delivery.model import Delivery, Priority
from outboxd.delivery.results import CauseCode
from outboxd.mail.content import Feature
from outboxd.store.queue.breakers import BreakerRow
from outboxd.store.queue.claims import Partition
from outboxd.store.queue.polling import ParkedGroup
from outboxd_worker.clock import Clock
from outboxd_worker.mail import ClaimedMail
from outboxd_worker.routing.features import why_not_carried
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.pool import ProviderPool


class Routable(NamedTuple):
    """What the choice of a provider depends on."""

    account_id: int
    sender: str
    is_new: bool = False  # It has not failed yet.
    may_wait: bool = True  # Being a probe would do it no harm.
    avoid: str | None = None


class Decision(NamedTuple):
    pool: ProviderPool | None = None
    probes: Sequence[BreakerKey] = ()
    waits_for: BreakerRow | None = None  # If there is no pool.


class Router:
    def __init__(self, pools: Mapping[str, ProviderPool], health: Health, clock: Clock) -> None:
        self.pools, self._health, self._clock = pools, health, clock
        shared = [pool for pool in pools.values() if not pool.settings.dedicated]
        self._default = sorted(shared, key=lambda pool: pool.settings.order)
        self._has_equals = len({pool.settings.order for pool in shared}) < len(shared)

    def route_of(self, partition: Partition) -> list[ProviderPool]:
        """Return the providers that may send this mail, in order. Among equals, the least busy is first."""
        if names := [partition.provider] if partition.provider else partition.route:
            return [self.pools[name] for name in names if name in self.pools]
        if self._has_equals:
            return sorted(self._default, key=lambda pool: (pool.settings.order, -pool.room(), random.random()))
        return self._default

    def is_healthy(self, pool: ProviderPool, account_id: int = 0, sender: str = "") -> bool:
        health = self._health
        return not (pool.name in health.paused or pool.local.is_open or health.blocking(pool.name, account_id, sender))

    def probe_is_due(self, pool: ProviderPool, blocking: Sequence[BreakerRow], has_backup: bool = False) -> bool:
        """Return whether one mail may now try a provider that these breakers block."""
        health, now = self._health, self._clock.now()
        if not blocking or pool.local.is_open or pool.name in health.paused or not pool.connections.has_idle():
            return False
        if has_backup and any(row.state.in_doubt for row in blocking) and pool.has_mail_on_wire():
            return False  # Mail that still waits for its reply is probe enough.
        return all(
            row.key not in health.probing and now >= row.state.probe_at(health.failover_seconds, has_backup)
            for row in blocking
        )

    def choose(self, route: Sequence[ProviderPool], mail: Routable) -> Decision:
        """Return the first healthy provider on the route, unless one before it is due a probe.

        With none healthy, new mail still goes where trying does no harm, and the rest waits for a breaker.
        """
        healthy = [pool for pool in route if self.is_healthy(pool, mail.account_id, mail.sender)]
        best = min(healthy, key=lambda pool: pool.name == mail.avoid, default=None)
        blocked = {}
        for pool in route:
            if pool is best:
                return Decision(pool)
            if not self._health.is_reachable(pool.name):
                continue
            blocked[pool] = blocking = self._health.blocking(pool.name, mail.account_id, mail.sender)
            # A probe may end in doubt, so while there is a backup it should be mail that is pinned there already.
            suitable = not best or (mail.may_wait and not any(row.state.has_pinned_mail for row in blocking))
            if suitable and self.probe_is_due(pool, blocking, has_backup=bool(best)):
                return Decision(pool, [row.key for row in blocking])
        for pool, blocking in blocked.items():
            if not blocking or (mail.is_new and all(row.state.admits_new_mail for row in blocking)):
                return Decision(pool)
        narrowest = max(
            (rows[0] for rows in blocked.values()), key=lambda row: (row.sender, row.account_id), default=None
        )
        return Decision(waits_for=narrowest)

    def routable(self, delivery: Delivery) -> Routable:
        # Whatever the breakers say, a mail that has long failed at one provider, by no fault of its own, tries another.
        since = delivery.failing_since
        own_fault = delivery.strikes or delivery.cause_code is CauseCode.RECIPIENT_DEFERRED
        stuck = since and not own_fault and self._clock.now() - since.timestamp() >= self._health.failover_seconds
        urgent = delivery.priority is Priority.HIGH or delivery.expires_at or delivery.if_unsure == "hold"
        return Routable(
            delivery.account_id,
            delivery.sender,
            is_new=delivery.failed_at is None,
            may_wait=not urgent,
            avoid=delivery.provider if stuck else None,
        )

    def place(
        self, mails: Sequence[ClaimedMail], route: Sequence[ProviderPool], expected: ProviderPool
    ) -> set[ProviderPool]:
        """Put newly claimed mail in its providers' queues, or set it aside. Return the pools that got any."""
        used, plain = set(), not self._health.open and self.is_healthy(expected)
        for mail in mails:
            carriers = self._carriers(mail, route) if mail.needs else route
            if plain and not mail.delivery.failing_since and (carriers is route or expected in carriers):
                decision = Decision(expected)
            elif mail.lease.started:
                # A started lease can go only where it was started. Otherwise the next claim routes it afresh.
                sender = mail.delivery.account_id, mail.delivery.sender
                decision = Decision(expected if expected in carriers and self.is_healthy(expected, *sender) else None)
            else:
                decision = self.choose(carriers, self.routable(mail.delivery))
            if (pool := decision.pool) and not pool.draining:
                if decision.probes:
                    mail.probes = decision.probes
                    self._health.probing.update(decision.probes)
                pool.put(mail)
                used.add(pool)
            else:
                self._set_aside(mail, expected, decision, carriers, passes_over=len(carriers) < len(route))
        return used

    def reroute(self) -> None:
        """Give back the mail that a pause or an open breaker now stops, so that the next claim routes it afresh."""
        troubled = {key.provider for key in self._health.open}
        for pool in self.pools.values():
            if pool.is_busy() and (pool.name in troubled or not self.is_healthy(pool)):
                pool.give_back(
                    lambda mail, pool=pool: self._must_leave(mail, pool, taken=False),  # type: ignore[misc]
                    lambda mail, pool=pool: self._must_leave(mail, pool, taken=True),  # type: ignore[misc]
                )

    def to_unpark(self, group: ParkedGroup, limit: int) -> int:
        """Return how much of this parked mail can go now: one as a probe, or up to `limit` to a healthy provider."""
        decision = self.choose(self.route_of(Partition(route=group.route)), Routable(group.account_id, group.sender))
        if not (pool := decision.pool) or decision.probes:
            return int(bool(pool))
        slow = self._health.allowance(pool.name) or self._health.allowance(pool.name, group.account_id)
        return min(limit, 10 * slow) if slow else limit

    def _set_aside(
        self,
        mail: ClaimedMail,
        claimed_for: ProviderPool,
        decision: Decision,
        carriers: Sequence[ProviderPool],
        passes_over: bool,
    ) -> None:
        """Release a mail that no pool takes now, and say what it must wait for."""
        if not (breaker := decision.waits_for):
            stranded = passes_over and not (decision.pool or mail.lease.started)
            claimed_for.release(mail, no_carrier=why_not_carried(mail.needs, bool(carriers)) if stranded else None)
        elif mail.delivery.pinned_to or mail.delivery.via or passes_over:
            # It cannot be parked with its account's other mail, which leaves as soon as there is a backup.
            probe_at = max(breaker.state.probe_at(self._health.failover_seconds), self._clock.now())
            claimed_for.release(mail, not_before=probe_at + random.uniform(0, self._health.failover_seconds / 10))
        else:
            claimed_for.release(mail, park_under=breaker.id)

    def _carriers(self, mail: ClaimedMail, route: Sequence[ProviderPool]) -> Sequence[ProviderPool]:
        """Return the providers on the route that can carry this mail, and make them its route."""
        if not any(pool.features.lacking() & mail.needs for pool in route):
            return route
        if all(pool.features.lacking() & mail.needs for pool in route):
            # As with other mail, the relay's answer then fails only the addresses that it cannot take.
            mail.needs &= ~Feature.UTF8_ADDRESSES.value
        carriers = [pool for pool in route if not pool.features.lacking() & mail.needs]
        mail.route = [pool.name for pool in carriers]
        for pool in carriers:
            pool.check_connection()  # The claimer checks none behind a healthy provider.
        return carriers

    def _must_leave(self, mail: ClaimedMail, pool: ProviderPool, taken: bool) -> bool:
        delivery = mail.delivery
        sender = delivery.account_id, delivery.sender
        if not self._health.is_reachable(pool.name):
            return True
        if mail.probes or self.is_healthy(pool, *sender):
            return False
        if any(self.is_healthy(self.pools[name], *sender) for name in mail.route):
            return True
        # With nowhere else to go, a send that is merely slow is left to finish.
        blocking = self._health.blocking(pool.name, *sender)
        may_stay = taken or delivery.failed_at is None or not blocking
        return not (may_stay and all(row.state.admits_new_mail for row in blocking))
