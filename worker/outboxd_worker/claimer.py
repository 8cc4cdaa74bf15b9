"""Decides what to claim next and for which provider. Failover happens here."""

import asyncio
import random
import time
from collections.abc import Iterable, Mapping

from outboxd.config.providers import ProviderSettings
from outboxd.errors import DatabaseError
from outboxd.runtime.ids import new_id
from outboxd.runtime.logs import describe_error, log
from outboxd.services.claim import RESERVE_AHEAD_SECONDS, claim_at_rate, release_unacknowledged
from outboxd.services.complete import Completion
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import claims, providers
from outboxd.store.queue.claims import ClaimRequest, ClaimResult, Partition
from outboxd.store.queue.polling import PollResult
from outboxd_worker.leases import Leases
from outboxd_worker.result_writer import ResultWriter
from outboxd_worker.routing.pool import ProviderPool

ANY_PROVIDER = Partition()
RETRY_SECONDS = 0.5
PROBE_CANDIDATES = 10
ISOLATION_SECONDS = 0.5
WAIT_FOR_QUIET_SECONDS = 5


class Claimer:
    def __init__(
        self, database: AsyncDatabase, leases: Leases, writer: ResultWriter, providers: Mapping[str, ProviderSettings]
    ) -> None:
        self._database, self._leases, self._writer = database, leases, writer
        in_order = sorted(providers.items(), key=lambda named: named[1].order)
        self.pools = [ProviderPool(name, settings, leases, writer, self.wake) for name, settings in in_order]
        self._ready_partitions: set[Partition] = set()  # Lanes that may have ready rows.
        self._wanted = asyncio.Event()
        self._stopping = False
        self._last_account = 0
        self._unacknowledged_token: str | None = None
        self._limited_until: dict[str, float] = {}

    def mark_ready(self, partitions: Iterable[Partition] = (ANY_PROVIDER,)) -> None:
        self._ready_partitions.update(partitions)
        self.wake()

    def wake(self) -> None:
        self._wanted.set()

    def note_completed(self, completions: Iterable[Completion]) -> None:
        """What was not sent may be ready again, for the next provider."""
        all_sent = all(one.attempt and one.attempt.anyone_sent() for one in completions)
        self.mark_ready([] if all_sent else [ANY_PROVIDER])

    def note_poll(self, poll: PollResult) -> None:
        for pool in self.pools:
            pool.breaker.paused_or_throttled = pool.name in poll.stopped_providers
            pool.send_queue.wake_one()
        self.mark_ready(poll.partitions)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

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
        if self._unacknowledged_token:
            await self._database.run(release_unacknowledged, self._unacknowledged_token)
            self._unacknowledged_token = None
        for pool in self.pools:
            if throttle := pool.breaker.throttle_to_share:
                pool.breaker.throttle_to_share = None
                await self._database.run(providers.throttle, pool.name, *throttle)
            for partition in self._partitions_of(pool):
                if partition in self._ready_partitions and self._may_claim(pool):
                    await (self._claim_isolated if partition.isolated else self._claim)(pool, partition)

    def _partitions_of(self, pool: ProviderPool) -> list[Partition]:
        """A provider always gets the mail pinned to it, and the rest only while all those before it are out."""
        is_next = not any(other.breaker.usable for other in self.pools if other.settings.order < pool.settings.order)
        return [
            Partition(pinned_to, isolated) for pinned_to in [pool.name] + [""] * is_next for isolated in (True, False)
        ]

    def _may_claim(self, pool: ProviderPool) -> bool:
        breaker = pool.breaker
        if (
            self._stopping
            or self._writer.behind
            or breaker.paused_or_throttled
            or (breaker.last_error and not breaker.probe_is_due)
        ):
            return False
        return time.monotonic() >= self._limited_until.get(pool.name, 0)

    async def _claim(self, pool: ProviderPool, partition: Partition) -> None:
        prefetch_size = pool.send_queue.prefetch_size()
        skipped = [] if prefetch_size else pool.send_queue.accounts_at_connection_cap()
        if not (prefetch_size or skipped):
            return
        if pool.breaker.last_error:
            prefetch_size = PROBE_CANDIDATES
        # Before the claim, so that a wake-up which arrives during it is not lost.
        self._ready_partitions.discard(partition)
        claim = await self._ask(pool, partition, prefetch_size or 1, skipped)
        if claim.claimed and claim.more:
            self.mark_ready([partition])
        elif claim.more or skipped or self._leases.short_of_bytes():
            self._ready_partitions.add(partition)  # Finding nothing does not show that the lane is empty.

    async def _claim_isolated(self, pool: ProviderPool, partition: Partition) -> None:
        """Each of these rows goes while nothing else does, so that if the worker dies, it is known what killed it."""
        await self._leases.wait_until_none(WAIT_FOR_QUIET_SECONDS)
        spell_ends = time.monotonic() + ISOLATION_SECONDS
        while (
            self._may_claim(pool)
            and time.monotonic() < spell_ends
            and (await self._ask(pool, partition, 1, [])).claimed
        ):
            await self._leases.wait_until_none(WAIT_FOR_QUIET_SECONDS)
        # Ordinary mail has the worker until the next survey.
        self._ready_partitions.discard(partition)

    async def _ask(self, pool: ProviderPool, partition: Partition, max_rows: int, skipped: list[int]) -> ClaimResult:
        request = ClaimRequest(
            token=new_id(),
            provider=pool.name,
            dedupe_seconds=pool.settings.dedupe_seconds,
            lease_seconds=self._leases.seconds,
            partition=partition,
            max_rows=max_rows,
            max_bytes=self._leases.spare_bytes(),
            after_account=self._last_account,
            skipped_accounts=skipped,
        )
        asked_at, self._unacknowledged_token = time.monotonic(), request.token
        if rate := pool.settings.rate_per_second:
            claim = await self._database.run(claim_at_rate, request, rate)
        else:
            claim = await self._database.run(claims.claim, request)
        self._unacknowledged_token = None

        if claim.claimed:
            accounts = {claimed.delivery.account_id for claimed in claim.claimed}
            self._last_account = max({account for account in accounts if account <= request.after_account} or accounts)
            self._hand_over(pool, claim, asked_at)
        elif claim.wait > RESERVE_AHEAD_SECONDS:
            pause = claim.wait - RESERVE_AHEAD_SECONDS * random.uniform(0.5, 1)
            self._limited_until[pool.name] = time.monotonic() + pause
            asyncio.get_running_loop().call_later(pause + 0.002, self.wake)
        return claim

    def _hand_over(self, pool: ProviderPool, claim: ClaimResult, asked_at: float) -> None:
        breaker, rate, wait = pool.breaker, pool.settings.rate_per_second, claim.wait
        probe = None
        if breaker.last_error and breaker.probe_is_due:
            # Untried mail first, then by chance: one mail that the provider chokes on must not keep it looking dead.
            probe = random.choice([one for one in claim.claimed if not one.delivery.cause] or claim.claimed)
            if not probe.must_park():
                breaker.probe_sent()
        for claimed in claim.claimed:
            pool.admit(claimed, asked_at, wait=wait, wanted=claimed is probe or not breaker.last_error)
            if rate:
                wait += claimed.rate_cost() / rate
