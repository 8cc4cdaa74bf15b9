"""Decides what to claim, from the room of the providers that the mail is going to."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from outboxd.store.queue.claims import Partition
from outboxd_worker.leases import Leases
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.pool import ProviderPool
from outboxd_worker.routing.router import Router


class ClaimPlan(NamedTuple):
    routes: dict[Partition, Sequence[ProviderPool]]  # The partitions to claim from, each with its providers.
    expected: ProviderPool
    max_rows: int
    max_started: int
    skipped_accounts: list[int]

    def joined_with(self, other: "ClaimPlan") -> "ClaimPlan":
        return ClaimPlan(
            self.routes | other.routes,
            self.expected,
            min(self.max_rows, other.max_rows),
            min(self.max_started, other.max_started),
            list({*self.skipped_accounts, *other.skipped_accounts}),
        )


class ClaimPlanner:
    def __init__(self, router: Router, health: Health, leases: Leases) -> None:
        self._router, self._health, self._leases = router, health, leases
        self.last_used: dict[Partition, set[ProviderPool]] = {}  # Where each partition's last claim went.

    def plan(self, partition: Partition, others: Iterable[Partition]) -> ClaimPlan | None:
        """Plan a claim from this partition, and from those others whose routes now lead to the same provider.

        One claim for them all keeps the order of accounts and priorities, so one route's backlog holds up no other.
        While an account is in trouble at that provider, routes take turns instead. Otherwise mail that has a backup
        would wait until all the mail before it, which has none, had been claimed and parked.
        """
        plan = self._plan_alone(partition)
        if not plan or not _goes_by_route(partition) or self._health.accounts_in_trouble(plan.expected.name):
            return plan
        for other in others:
            if _goes_by_route(other) and (not other.route or plan.expected.name in other.route):
                own = self._plan_alone(other)
                if own and own.expected is plan.expected:
                    plan = plan.joined_with(own)
        return plan

    def _plan_alone(self, partition: Partition) -> ClaimPlan | None:
        router, health = self._router, self._health
        # A mail that may be crashing workers goes while no other suspect does. If the worker dies, it was that one.
        if partition.isolated and self._leases.isolated:
            return None
        route = router.route_of(partition)
        healthy = next((pool for pool in route if router.is_healthy(pool)), None)
        probed = None
        for pool in route[: route.index(healthy)] if healthy else route:
            pool.check_connection()
            if not probed and router.probe_is_due(pool, health.blocking(pool.name), has_backup=bool(healthy)):
                probed = pool
        expected = healthy or next(filter(self._admits_new_mail, route), None)
        if expected is None:
            return ClaimPlan({partition: route}, probed, 1, 0, []) if probed else None

        pools = {expected, *self.last_used.get(partition, ())}
        rooms = {pool: pool.room() for pool in pools if health.is_reachable(pool.name)}
        max_rows = max(rooms.values()) or int(any(pool.has_room_for_other_accounts() for pool in rooms))
        if not max_rows:
            return None
        stuck = (mail for pool, room in rooms.items() if not room for mail in pool.queue)
        skipped = list({mail.delivery.account_id for mail in stuck if mail.claimed_for == partition.route})
        max_started = expected.startable_by_claim() if expected is healthy and not probed else 0
        return ClaimPlan({partition: route}, expected, 1 if partition.isolated else max_rows, max_started, skipped)

    def _admits_new_mail(self, pool: ProviderPool) -> bool:
        blocking = self._health.blocking(pool.name)
        return self._health.is_reachable(pool.name) and all(row.state.admits_new_mail for row in blocking)


def _goes_by_route(partition: Partition) -> bool:
    return not (partition.provider or partition.isolated)
