"""The claims that this worker holds, from the claim until its result is written."""

import asyncio
import time
from collections.abc import Iterable
from typing import NoReturn

from outboxd.errors import DatabaseError
from outboxd.runtime.logs import describe_error, log
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import leases
from outboxd.store.queue.claims import Claim
from outboxd_worker.mail import ClaimedMail, Trust

MAX_BYTES = 64 * 1024 * 1024
MAX_MESSAGE_BYTES = 41 * 1024 * 1024  # The limit on a request, and the account's defaults.
SAFE_SHARE_OF_LEASE = 0.9


def safe_until(asked_at: float, lease_seconds: float) -> float:
    """Return until when a lease may be trusted. It is less than its length, so that work ends before it expires."""
    return asked_at + lease_seconds * SAFE_SHARE_OF_LEASE


class Leases:
    def __init__(self, database: AsyncDatabase, seconds: float) -> None:
        self.seconds, self.trust = seconds, Trust()
        self.isolated = 0  # How many of the held mails are suspected of crashing workers.
        self._database = database
        self._held: dict[Claim, ClaimedMail] = {}
        self._bytes = 0
        self._none_held = asyncio.Event()
        self._none_held.set()

    def __len__(self) -> int:
        return len(self._held)

    def spare_bytes(self) -> int:
        return max(0, MAX_BYTES - self._bytes)

    def short_of_bytes(self) -> bool:
        """Return whether a claim might pass over a large message for lack of memory."""
        return self.spare_bytes() < MAX_MESSAGE_BYTES

    def hold(self, mail: ClaimedMail) -> None:
        self._held[mail.claim] = mail
        self._bytes += mail.delivery.size
        self.isolated += mail.delivery.isolated
        self._none_held.clear()

    def forget(self, mails: Iterable[ClaimedMail]) -> None:
        for mail in mails:
            del self._held[mail.claim]
            self._bytes -= mail.delivery.size
            self.isolated -= mail.delivery.isolated
        if not self._held:
            self._none_held.set()

    async def wait_until_none(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                return await self._none_held.wait()
        except TimeoutError:
            return False

    async def renew_forever(self) -> NoReturn:
        while True:
            await asyncio.sleep(min(1, self.seconds / 6))
            try:
                await self.renew(older_than=self.seconds / 4)  # Most mail is finished long before.
            except DatabaseError as error:
                log.warning("renew.failed", **describe_error(error))

    async def renew(self, older_than: float) -> None:
        """Renew the leases that have run for this long. Mail whose lease turns out to be lost is never sent."""
        asked_at = time.monotonic()
        ageing = safe_until(asked_at - older_than, self.seconds)
        if due := {claim: mail for claim, mail in self._held.items() if mail.safe_until <= ageing}:
            kept = await self._database.run(leases.renew, list(due), self.seconds)
            for claim, mail in due.items():
                mail.safe_until = safe_until(asked_at, self.seconds) if claim in kept else 0
