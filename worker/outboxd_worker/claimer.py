"""Claims mail for as long as providers have room for it, and hands it to the router."""

import asyncio
import time
from collections.abc import Iterable

from outboxd.delivery import transitions
from outboxd.errors import DatabaseError
from outboxd.mail.allowlist import Allowlist
from outboxd.runtime.ids import new_id
from outboxd.runtime.logs import describe_error, log
from outboxd.services.maintenance import hold_unreadable
from outboxd.services.start import release_unacknowledged
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import claims, polling
from outboxd.store.queue.claims import ClaimRequest, ClaimResult, Partition
from outboxd_worker.claim_planner import ClaimPlan, ClaimPlanner
from outboxd_worker.leases import Leases, safe_until
from outboxd_worker.mail import ClaimedMail
from outboxd_worker.routing.health import Health
from outboxd_worker.routing.router import Router

DEFAULT = Partition()
RETRY_SECONDS = 0.5
MIN_DISCOVERY_GAP_SECONDS = 0.02
RETRY_TURN = 4  # In a backlog, one claim in this many takes retries first. Otherwise steady new mail would starve them.


class Claimer:
    def __init__(
        self,
        database: AsyncDatabase,
        worker_id: str,
        leases: Leases,
        router: Router,
        health: Health,
        wanted: asyncio.Event,
        allowlist: Allowlist | None,
    ) -> None:
        self._database, self._worker_id, self._leases = database, worker_id, leases
        self._router, self._health, self._wanted = router, health, wanted
        self._allowlist = allowlist
        self.has_routes = False  # Then a wake-up may be about any route, and we must ask which.
        self.may_claim = True
        self._ready: dict[Partition, None] = {}  # Those that may have ready rows, in order of turn.
        self._claims_in_backlog: dict[Partition, int] = {}  # How many claims in a row have left rows behind.
        self._planner = ClaimPlanner(router, health, leases)
        self._must_discover, self._discovered_at = False, 0.0
        self._stopping = False
        self._last_account = 0
        self._unacknowledged_token: str | None = None

    def mark_ready(self, partitions: Iterable[Partition]) -> None:
        self._ready.update(dict.fromkeys(partitions))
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
        waiting = list(self._ready)
        while waiting:
            if self._stopping or not self.may_claim or time.monotonic() >= self._leases.trust.until:
                return
            partition = waiting.pop(0)
            if plan := self._planner.plan(partition, waiting):
                waiting = [other for other in waiting if other not in plan.routes]
                await self._claim(plan)
        if self._must_discover:
            if (wait := self._discovered_at + MIN_DISCOVERY_GAP_SECONDS - time.monotonic()) > 0:
                asyncio.get_running_loop().call_later(wait, self._wanted.set)
                return
            self._must_discover, self._discovered_at = False, time.monotonic()
            self.mark_ready(set(await self._database.run(polling.ready_partitions)) - {DEFAULT})

    async def _claim(self, plan: ClaimPlan) -> None:
        partition, *others = plan.routes
        turn = self._claims_in_backlog.pop(partition, 0) + 1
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
            unstarted_accounts=self._health.accounts_in_trouble(plan.expected.name),
            lacks=plan.expected.features.lacking(),
            other_routes=[other.route for other in others],
            retries_first=turn % RETRY_TURN == 0,
        )
        for one in plan.routes:  # Before the claim, so that a wake-up which arrives during it is not lost.
            del self._ready[one]
        asked_at, self._unacknowledged_token = time.monotonic(), request.token
        plan.expected.queue.in_window[0] += plan.max_started
        try:
            result = await self._database.run(claims.claim, request)
        finally:
            plan.expected.queue.in_window[0] -= plan.max_started
        self._unacknowledged_token = None

        if result.claimed:
            self._hand_over(plan, result, asked_at)
        else:
            plan.expected.dispatch()
        if result.unreadable:
            await self._database.run(hold_unreadable, result.unreadable)
        if result.more:
            self._claims_in_backlog |= dict.fromkeys(plan.routes, turn)
            self.mark_ready(plan.routes)
        elif plan.skipped_accounts or self._leases.short_of_bytes():
            self._ready.update(dict.fromkeys(plan.routes))  # Finding nothing does not show that they are empty.

    def _hand_over(self, plan: ClaimPlan, result: ClaimResult, asked_at: float) -> None:
        routes, expected = plan.routes, plan.expected
        accounts = {claimed.delivery.account_id for claimed in result.claimed}
        self._last_account = max({account for account in accounts if account <= self._last_account} or accounts)
        names = {partition.route: [pool.name for pool in route] for partition, route in routes.items()}
        mails: dict[tuple[str, ...], list[ClaimedMail]] = {route: [] for route in names}
        until = safe_until(asked_at, self._leases.seconds)
        for claimed in result.claimed:
            self._leases.hold(mail := ClaimedMail(claimed, names[claimed.route], asked_at, until, self._leases.trust))
            is_suppressed = claimed.suppressed and transitions.newly_suppressed(claimed.delivery, claimed.suppressed)
            if is_suppressed or transitions.not_allowed(claimed.delivery, self._allowlist):
                expected.release(mail)
            else:
                mails[claimed.route].append(mail)
        used = {expected}
        for partition, route in routes.items():
            self._planner.last_used[partition] = self._router.place(mails[partition.route], route, expected)
            used |= self._planner.last_used[partition]
        for pool in used:
            pool.dispatch()
