"""Claims mail for as long as providers have room for it, and hands it to the router."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from outboxd.delivery import transitions
from outboxd.errors import DatabaseError
from outboxd.runtime.ids import new_id
from outboxd.runtime.logs import describe_error, log
from outboxd.services.maintenance import hold_unreadable
from outboxd.services.start import release_unacknowledged
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import claims, polling
from outboxd.store.queue.claims import ClaimRequest, ClaimResult, Partition
from outboxd_worker.leases import Leases, safe_until
from outboxd_worker.mail import ClaimedMail
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.pool import ProviderPool
from outboxd_worker.routing.router import Router

DEFAULT = Partition()
RETRY_SECONDS = 0.5
MIN_DISCOVERY_GAP_SECONDS = 0.02


class _Plan(NamedTuple):
    expected: ProviderPool
    max_rows: int
    max_started: int = 0
    skipped_accounts: list[int] = []


class Claimer:
    def __init__(
        self,
        database: AsyncDatabase,
        worker_id: str,
        leases: Leases,
        router: Router,
        health: Health,
        wanted: asyncio.Event,
    ) -> None:
        self._database, self._worker_id, self._leases = database, worker_id, leases
        self._router, self._health, self._wanted = router, health, wanted
        self.has_routes = False  # Then a wake-up may be about any route, and we must ask which.
        self.may_claim = True
        self._ready: set[Partition] = set()  # Those that may have ready rows.
        self._last_used: dict[Partition, set[ProviderPool]] = {}
        self._must_discover, self._discovered_at = False, 0.0
        self._stopping = False
        self._last_account = 0
        self._unacknowledged_token: str | None = None

    def mark_ready(self, partitions: Iterable[Partition]) -> None:
        self._ready.update(partitions)
        self._wanted.set()

    def note_new_mail(self) -> None:
        self._must_discover |= self.has_routes
        self.mark_ready([DEFAULT])

    def note_released_mail(self) -> None:
        """Look for ready mail in every partition."""
        self._must_discover = True
        self.mark_ready([DEFAULT])

    def stop(self) -> None:
        self._stopping = True
        self._wanted.set()

    async def claim_until_stopped(self) -> None:
        while not self._stopping:
            await self._wanted.wait()
            self._wanted.clear()
            try:
                await self.step()
            except DatabaseError as error:
                log.warning("claim.failed", **describe_error(error))
                await asyncio.sleep(RETRY_SECONDS)

    async def step(self) -> None:
        """Claim once from each partition that has ready mail and a provider with room."""
        if self._unacknowledged_token:
            await self._database.run(release_unacknowledged, self._unacknowledged_token)
            self._unacknowledged_token = None
        for partition in list(self._ready):
            if self._stopping or not self.may_claim or time.monotonic() >= self._leases.trust.until:
                return
            route = self._router.route_of(partition)
            if plan := self._plan(partition, route):
                await self._claim(partition, route, plan)
        if self._must_discover:
            if (wait := self._discovered_at + MIN_DISCOVERY_GAP_SECONDS - time.monotonic()) > 0:
                asyncio.get_running_loop().call_later(wait, self._wanted.set)
                return
            self._must_discover, self._discovered_at = False, time.monotonic()
            self.mark_ready(set(await self._database.run(polling.ready_partitions)) - {DEFAULT})

    def _plan(self, partition: Partition, route: Sequence[ProviderPool]) -> _Plan | None:
        """Decide how much to claim, from the room of the providers that this partition's mail is going to."""
        router, health = self._router, self._health
        # A mail that may be crashing workers goes while no other suspect does. If the worker dies, it was that one.
        if partition.isolated and self._leases.isolated:
            return None
        healthy = next((pool for pool in route if router.is_healthy(pool)), None)
        probed = None
        for pool in route[: route.index(healthy)] if healthy else route:
            pool.check_connection()
            if not probed and router.probe_is_due(pool, health.blocking(pool.name), has_backup=bool(healthy)):
                probed = pool
        expected = healthy or next(filter(self._admits_new_mail, route), None)
        if expected is None:
            return _Plan(probed, 1) if probed else None

        pools = {expected, *self._last_used.get(partition, ())}
        rooms = {pool: pool.room() for pool in pools if health.is_reachable(pool.name)}
        max_rows = max(rooms.values()) or int(any(pool.has_room_for_other_accounts() for pool in rooms))
        if not max_rows:
            return None
        full = [pool.queue for pool, room in rooms.items() if not room]
        skipped = list({account for queue in full for account in (*queue.reserved.accounts, *queue.started.accounts)})
        max_started = expected.startable_by_claim() if expected is healthy and not probed else 0
        return _Plan(expected, 1 if partition.isolated else max_rows, max_started, skipped)

    def _admits_new_mail(self, pool: ProviderPool) -> bool:
        blocking = self._health.blocking(pool.name)
        return self._health.is_reachable(pool.name) and all(row.state.admits_new_mail for row in blocking)

    async def _claim(self, partition: Partition, route: Sequence[ProviderPool], plan: _Plan) -> None:
        request = ClaimRequest(
            token=new_id(),
            worker_id=self._worker_id,
            provider=plan.expected.info,
            lease_seconds=self._leases.seconds,
            partition=partition,
            max_rows=plan.max_rows,
            max_bytes=self._leases.spare_bytes(),
            max_started=plan.max_started,
            after_account=self._last_account,
            skipped_accounts=plan.skipped_accounts,
            unstarted_accounts=self._health.accounts_in_trouble(),
            lacks=plan.expected.features.lacking(),
        )
        self._ready.discard(partition)  # Before the claim, so that a wake-up which arrives during it is not lost.
        asked_at, self._unacknowledged_token = time.monotonic(), request.token
        plan.expected.queue.in_window[0] += plan.max_started
        try:
            result = await self._database.run(claims.claim, request)
        finally:
            plan.expected.queue.in_window[0] -= plan.max_started
        self._unacknowledged_token = None

        if result.claimed:
            self._hand_over(partition, route, plan.expected, result, asked_at)
        else:
            plan.expected.dispatch()
        if result.unreadable:
            await self._database.run(hold_unreadable, result.unreadable)
        if result.more:
            self.mark_ready([partition])
        elif plan.skipped_accounts or self._leases.short_of_bytes():
            self._ready.add(partition)  # Finding nothing does not show that the partition is empty.

    def _hand_over(
        self,
        partition: Partition,
        route: Sequence[ProviderPool],
        expected: ProviderPool,
        result: ClaimResult,
        asked_at: float,
    ) -> None:
        accounts = {claimed.delivery.account_id for claimed in result.claimed}
        self._last_account = max({account for account in accounts if account <= self._last_account} or accounts)
        names, until = [pool.name for pool in route], safe_until(asked_at, self._leases.seconds)
        mails = []
        for claimed in result.claimed:
            self._leases.hold(mail := ClaimedMail(claimed, names, asked_at, until, self._leases.trust))
            if claimed.suppressed and transitions.newly_suppressed(claimed.delivery, claimed.suppressed):
                expected.release(mail)
            else:
                mails.append(mail)
        used = self._last_used[partition] = self._router.place(mails, route, expected)
        for pool in {expected, *used}:
            pool.dispatch()
