"""Decides what to claim next and for which provider. Failover happens here."""

import asyncio
import random
import time
from collections.abc import Collection, Iterable

from outboxd.errors import DatabaseTrouble
from outboxd.intake.idempotency import new_id
from outboxd.runtime.logs import describe_error, log
from outboxd.services.complete import Settlement
from outboxd.store.db.engine import AsyncDatabase
from outboxd.store.db.modes import ONE_STATEMENT
from outboxd.store.queue import claims, providers
from outboxd.store.queue.claims import RESERVE_AHEAD_SECONDS, Grant, Lane, Order
from outboxd_worker.leases import Leases
from outboxd_worker.result_writer import Settler
from outboxd_worker.routing.pool import Outlet

ANY_PROVIDER = Lane()
RETRY_SECONDS = 0.5
PROBE_CANDIDATES = 10
SOLO_SPELL_SECONDS = 0.5
WAIT_FOR_QUIET_SECONDS = 5


class Claimer:
    def __init__(self, database: AsyncDatabase, leases: Leases, settler: Settler) -> None:
        self._database, self._leases, self._settler = database, leases, settler
        self.outlets: list[Outlet] = []
        self._stocked: set[Lane] = set()  # Lanes that may have ready rows.
        self._wanted = asyncio.Event()
        self._stopping = False
        self._last_account = 0
        self._unseen_token: str | None = None
        self._limited_until: dict[str, float] = {}

    def stock(self, lanes: Iterable[Lane] = (ANY_PROVIDER,)) -> None:
        self._stocked.update(lanes)
        self.look_again()

    def look_again(self) -> None:
        self._wanted.set()

    def note_settled(self, settlements: Iterable[Settlement]) -> None:
        """What was not sent may be ready again, for the next provider."""
        all_sent = all(one.report and one.report.anyone_sent() for one in settlements)
        self.stock([] if all_sent else [ANY_PROVIDER])

    def close_providers(self, names: Collection[str]) -> None:
        for outlet in self.outlets:
            outlet.standing.closed = outlet.name in names

    def stop(self) -> None:
        self._stopping = True
        self.look_again()

    async def claim_until_stopped(self) -> None:
        while not self._stopping:
            await self._wanted.wait()
            self._wanted.clear()
            try:
                await self.step()
            except DatabaseTrouble as error:
                log.warning("claim.failed", **describe_error(error))
                await asyncio.sleep(RETRY_SECONDS)

    async def step(self) -> None:
        if self._unseen_token:
            await self._database.run(claims.release_unseen, self._unseen_token)
            self._unseen_token = None
        for outlet in self.outlets:
            if throttle := outlet.standing.throttle_to_share:
                outlet.standing.throttle_to_share = None
                await self._database.run(providers.throttle, outlet.name, *throttle)
            for lane in self._lanes_of(outlet):
                if lane in self._stocked and self._may_claim(outlet):
                    await (self._claim_solo if lane.solo else self._claim)(outlet, lane)

    def _lanes_of(self, outlet: Outlet) -> list[Lane]:
        """A provider always gets the mail pinned to it, and the rest only while all those before it are out."""
        is_next = not any(
            other.standing.usable for other in self.outlets if other.settings.order < outlet.settings.order
        )
        return [Lane(pinned_to, solo) for pinned_to in [outlet.name] + [""] * is_next for solo in (True, False)]

    def _may_claim(self, outlet: Outlet) -> bool:
        standing = outlet.standing
        if (
            self._stopping
            or self._settler.behind
            or standing.closed
            or (standing.trouble and not standing.probe_is_due)
        ):
            return False
        return time.monotonic() >= self._limited_until.get(outlet.name, 0)

    async def _claim(self, outlet: Outlet, lane: Lane) -> None:
        room = outlet.rack.room()
        skipped = [] if room else outlet.rack.accounts_at_their_share()
        if not (room or skipped):
            return
        if outlet.standing.trouble:
            room = PROBE_CANDIDATES
        # Before the claim, so that a wake-up which arrives during it is not lost.
        self._stocked.discard(lane)
        grant = await self._ask(outlet, lane, room or 1, skipped)
        if grant.claimed and grant.more:
            self.stock([lane])
        elif grant.more or skipped or self._leases.short_of_bytes():
            self._stocked.add(lane)  # Finding nothing does not show that the lane is empty.

    async def _claim_solo(self, outlet: Outlet, lane: Lane) -> None:
        """Each of these rows goes while nothing else does, so that if the worker dies, it is known what killed it."""
        await self._leases.wait_until_none(WAIT_FOR_QUIET_SECONDS)
        spell_ends = time.monotonic() + SOLO_SPELL_SECONDS
        while (
            self._may_claim(outlet) and time.monotonic() < spell_ends and (await self._ask(outlet, lane, 1, [])).claimed
        ):
            await self._leases.wait_until_none(WAIT_FOR_QUIET_SECONDS)
        # Ordinary mail has the worker until the next survey.
        self._stocked.discard(lane)

    async def _ask(self, outlet: Outlet, lane: Lane, most_rows: int, skipped: list[int]) -> Grant:
        order = Order(
            token=new_id(),
            provider=outlet.name,
            dedupe_seconds=outlet.settings.dedupe_seconds,
            lease_seconds=self._leases.seconds,
            lane=lane,
            most_rows=most_rows,
            most_bytes=self._leases.spare_bytes(),
            after_account=self._last_account,
            skipped_accounts=skipped,
        )
        asked_at, self._unseen_token = time.monotonic(), order.token
        if rate := outlet.settings.rate_per_second:
            grant = await self._database.run(claims.claim_at_rate, order, rate)
        else:
            grant = await self._database.run(claims.claim, order, mode=ONE_STATEMENT)
        self._unseen_token = None

        if grant.claimed:
            accounts = {claimed.delivery.account_id for claimed in grant.claimed}
            self._last_account = max({account for account in accounts if account <= order.after_account} or accounts)
            self._hand_over(outlet, grant, asked_at)
        elif grant.wait > RESERVE_AHEAD_SECONDS:
            pause = grant.wait - RESERVE_AHEAD_SECONDS * random.uniform(0.5, 1)
            self._limited_until[outlet.name] = time.monotonic() + pause
            asyncio.get_running_loop().call_later(pause + 0.002, self.look_again)
        return grant

    def _hand_over(self, outlet: Outlet, grant: Grant, asked_at: float) -> None:
        standing, rate, wait = outlet.standing, outlet.settings.rate_per_second, grant.wait
        probe = None
        if standing.trouble and standing.probe_is_due:
            # Untried mail first, then by chance: one mail that the provider chokes on must not keep it looking dead.
            probe = random.choice([one for one in grant.claimed if not one.delivery.cause] or grant.claimed)
            if not probe.must_park():
                standing.probe_sent()
        for claimed in grant.claimed:
            outlet.admit(claimed, asked_at, wait=wait, wanted=claimed is probe or not standing.trouble)
            if rate:
                wait += claimed.slots() / rate
