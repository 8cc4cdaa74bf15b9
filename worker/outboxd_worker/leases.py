"""The claims that this worker holds, from the claim until it is settled."""

import asyncio
import time
from collections.abc import Iterable
from typing import NoReturn

from outboxd.errors import DatabaseError
from outboxd.runtime.logs import describe_error, log
from outboxd.store.db import AsyncDatabase
from outboxd.store.queue import claims
from outboxd_worker.mail import ClaimedMail

MAX_BYTES = 64 * 1024 * 1024
MAX_MESSAGE_BYTES = 41 * 1024 * 1024  # The limit on a request, and the account's defaults.
SAFE_SHARE_OF_LEASE = 0.9


def safe_until(asked_at: float, lease_seconds: float) -> float:
    """Return until when a lease may be trusted. It is less than its length, so that work ends before it expires."""
    return asked_at + lease_seconds * SAFE_SHARE_OF_LEASE


class Leases:
    def __init__(self, database: AsyncDatabase, seconds: float) -> None:
        self.seconds = seconds
        self._database = database
        self._held: dict[tuple[str, str], ClaimedMail] = {}
        self._bytes = 0
        self._none_held = asyncio.Event()
        self._none_held.set()

    def __len__(self) -> int:
        return len(self._held)

    def spare_bytes(self) -> int:
        return max(0, MAX_BYTES - self._bytes)

    def short_of_bytes(self) -> bool:
        """Whether a claim might pass over a large message for lack of memory."""
        return self.spare_bytes() < MAX_MESSAGE_BYTES

    def hold(self, mail: ClaimedMail) -> None:
        self._held[mail.delivery.message_id, mail.lease.token] = mail
        self._bytes += mail.delivery.size
        self._none_held.clear()

    def forget(self, settled: Iterable[tuple[str, str]]) -> None:
        for claim in settled:
            self._bytes -= self._held.pop(claim).delivery.size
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
                await self.renew()
            except DatabaseError as error:
                log.warning("renew.failed", **describe_error(error))

    async def renew(self) -> None:
        """Renews the leases that have run for a quarter of their time. Most mail is settled long before."""
        asked_at = time.monotonic()
        ageing = safe_until(asked_at - self.seconds / 4, self.seconds)
        due = {claim: mail for claim, mail in self._held.items() if mail.safe_until < ageing}
        if due:
            kept = await self._database.run(claims.renew, list(due), self.seconds)
            for claim, mail in due.items():
                mail.safe_until = safe_until(asked_at, self.seconds) if claim in kept else 0
