"""What this worker knows of providers' health: its copy of the shared breakers, its own breakers, and pauses."""

from collections.abc import Callable, Iterable

from outboxd.delivery.breaker import BreakerKey, CircuitBreaker, Trouble
from outboxd.runtime.logs import log
from outboxd.store.queue.breakers import BreakerRow
from outboxd.store.queue.polling import PollResult
from outboxd_worker.clock import Clock


class Health:
    def __init__(self, clock: Clock, failover_seconds: float, on_change: Callable[[], None]) -> None:
        self.failover_seconds, self._clock, self._on_change = failover_seconds, clock, on_change
        self._changed = False
        self.paused: set[str] = set()
        self.local: dict[str, CircuitBreaker] = {}  # By provider. They open when this worker cannot connect.
        self.open: dict[BreakerKey, BreakerRow] = {}
        self.probing: set[BreakerKey] = set()  # Those for which this worker has a probe under way.
        self._allowances: dict[BreakerKey, int] = {}
        self._updated_at: dict[BreakerKey, float] = {}

    def is_reachable(self, provider: str) -> bool:
        local = self.local[provider]
        return provider not in self.paused and not (local.is_open and local.trouble is Trouble.UNREACHABLE)

    def blocking(self, provider: str, account_id: int = 0, sender: str = "") -> list[BreakerRow]:
        """Return the open breakers between this sender and the provider, the narrowest first."""
        if not self.open:
            return []
        keys = dict.fromkeys(BreakerKey(provider, account_id, sender).with_parents())
        return [self.open[key] for key in keys if key in self.open]

    def accounts_in_trouble(self, provider: str) -> list[int]:
        keys = (*self.open, *self._allowances)
        return list({key.account_id for key in keys if key.account_id and key.provider == provider})

    def allowance(self, provider: str, account_id: int = 0) -> int | None:
        """Return how many mails of this account, or of all, may be under way while throttling is wearing off."""
        if not self._allowances:
            return None
        return min((n for key, n in self._allowances.items() if key[:2] == (provider, account_id)), default=None)

    def update(self, rows: Iterable[BreakerRow]) -> None:
        """Take in breakers that this worker has just written."""
        now = self._clock.monotonic()
        for row in rows:
            self._changed |= self._apply(row.key, row)
            self._updated_at[row.key] = now

    def announce(self, changed: bool = False) -> None:
        """Tell the worker if a provider has been paused or resumed, or a breaker has opened or closed."""
        if changed or self._changed:
            self._changed = False
            self._on_change()

    def note_poll(self, poll: PollResult, asked_at: float) -> None:
        """Take in what all workers and operators have done. A breaker that we have written since is newer here."""
        changed = self.paused != set(poll.paused_providers)
        self.paused = set(poll.paused_providers)
        polled = {row.key: row for row in poll.breakers if row.provider in self.local}
        for key in {*polled, *self.open, *self._allowances}:
            if self._updated_at.get(key, 0) < asked_at:
                changed |= self._apply(key, polled.get(key))
        self._updated_at.clear()
        for name, resumed_at in poll.resumed_at.items():
            if (local := self.local.get(name)) and local.opened_at and local.opened_at < resumed_at:
                local.reset(poll.now)
                changed = True
        self.announce(changed)

    def _apply(self, key: BreakerKey, row: BreakerRow | None) -> bool:
        """Store one breaker, and return whether it has opened or closed."""
        was_open = self.open.pop(key, None) is not None
        self._allowances.pop(key, None)
        if row and row.state.is_open:
            self.open[key] = row
            if not was_open:
                log.warning("breaker.opened", provider=key.provider, account_id=key.account_id, cause=row.state.cause)
        elif row and (allowance := row.state.allowance):
            self._allowances[key] = allowance
        if was_open and key not in self.open:
            log.info("breaker.closed", provider=key.provider, account_id=key.account_id)
        return was_open != (key in self.open)
