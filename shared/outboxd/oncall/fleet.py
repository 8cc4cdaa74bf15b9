"""A snapshot of the workers, providers and pauses, which shows whether anything can send."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery.breaker import DEFAULT_FAILOVER_SECONDS, CircuitBreaker, Trouble
from outboxd.oncall.context import AdminContext
from outboxd.oncall.formatting import timestamp
from outboxd.store.db import db_now
from outboxd.store.identity import streams
from outboxd.store.queue import breakers, providers, workers
from outboxd.store.queue.workers import WorkerStatus

ProviderState = Literal["healthy", "backing_off", "paused", "unused"]

_VERBS = {
    Trouble.REJECTING: "keeps refusing",
    Trouble.STALLED: "does not answer mail from",
    Trouble.LOSING_REPLIES: "loses its replies to mail from",
    Trouble.THROTTLING: "is throttling",
    Trouble.UNREACHABLE: "cannot be reached for",
}


class ProviderStatus(Struct):
    name: str
    state: ProviderState  # Unused: no live worker has it in its settings.
    why: str | None = None
    since: datetime | None = None
    throttled_until: datetime | None = None
    workers: int = 0
    workers_backing_off: int = 0
    connections: int = 0  # Of the workers that can use it now.
    dedupe_seconds: float | None = None
    dedicated: bool = False
    trouble: Trouble | None = None
    rate_per_second: float | None = None
    busy_until: datetime | None = None  # When its rate limit next has room.

    def describe(self) -> str:
        if self.state == "paused":
            return f"Provider {self.name} is paused: {self.why}"
        if self.throttled_until:
            return f"Provider {self.name} is throttling us until {timestamp(self.throttled_until)}: {self.why}"
        where = f" on {self.workers_backing_off} of {self.workers} workers" if self.connections else ""
        return f"Provider {self.name} is backing off{where}: {self.why}"


class PausedAccount(Struct):
    id: int
    name: str
    reason: str | None
    paused_at: datetime
    waiting: int = 0


class PausedSender(Struct):
    """An open breaker that stops one sender of an account, or all of them, at one provider."""

    id: int
    provider: str
    account: str
    sender: str  # Empty for all.
    cause: str
    paused_at: datetime
    trouble: Trouble
    parked: int = 0

    def describe(self) -> str:
        who = f"the sender {self.sender} of {self.account}" if self.sender else f"all senders of {self.account}"
        return f"{self.provider} {_VERBS[self.trouble]} {who}"


class Fleet(Struct):
    at: datetime
    providers: list[ProviderStatus]
    workers: list[WorkerStatus]
    silent_workers: list[WorkerStatus]
    paused_accounts: list[PausedAccount]
    paused_senders: list[PausedSender]

    def unhealthy_providers(self) -> list[ProviderStatus]:
        return [provider for provider in self.providers if provider.state in ("paused", "backing_off")]

    def route(self, names: Sequence[str]) -> list[ProviderStatus]:
        """Return the providers with these names that a live worker has. With no names, return the default route."""
        present = [provider for provider in self.providers if provider.workers]
        return [one for one in present if (one.name in names if names else not one.dedicated)]

    def usable(self, names: Sequence[str], account: str) -> list[ProviderStatus]:
        """Return the providers of this route that are healthy for all of this account's senders."""
        troubled = {pause.provider for pause in self.paused_senders if pause.account == account}
        return [one for one in self.route(names) if one.connections and one.name not in troubled]


def read(connection: Connection, context: AdminContext, needed: Collection[str] = ()) -> Fleet:
    """A limited viewer gets only the providers that their accounts use now, and those that are `needed`."""
    now, everyone = db_now(connection), workers.list_all(connection)
    live = [worker for worker in everyone if worker.live]
    shared = {name: providers.ProviderRow(name) for name in context.providers}
    shared |= {provider.name: provider for provider in providers.list_all(connection)}
    every_account = context.accounts(connection)
    names = {account.id: account.name for account in every_account}
    opened = {row.key: row for row in breakers.list_active(connection) if row.state.is_open}
    of_provider = {key.provider: row.state for key, row in opened.items() if not key.account_id}
    statuses = [_provider(shared[name], of_provider.get(name), live) for name in sorted(shared)]
    if context.only_accounts is not None:
        statuses = _for_limited_viewer(connection, statuses, context.only_accounts, needed)
    return Fleet(
        now,
        statuses,
        live,
        [worker for worker in everyone if not worker.live],
        [PausedAccount(a.id, a.name, a.pause_reason, a.paused_at) for a in every_account if a.paused_at],
        [
            PausedSender(
                row.id,
                row.provider,
                names[row.account_id],
                row.sender,
                row.state.cause,
                _opened_at(row.state),
                row.state.trouble,
            )
            for _, row in sorted(opened.items())
            if row.account_id in names
        ],
    )


def _for_limited_viewer(
    connection: Connection, statuses: list[ProviderStatus], only_accounts: Sequence[str], needed: Collection[str]
) -> list[ProviderStatus]:
    """Keep the providers that these accounts use, and hide why each is down: a cause may quote anyone's mail."""
    routed = {name for account, _, route in streams.routes(connection) if account in only_accounts for name in route}
    return [
        structs.replace(one, why=one.why and "ask an operator for the cause")
        for one in statuses
        if one.name in routed or one.name in needed or (one.workers and not one.dedicated)
    ]


def _provider(
    shared: providers.ProviderRow, breaker: CircuitBreaker | None, live: list[WorkerStatus]
) -> ProviderStatus:
    views = [(worker, worker.providers[shared.name]) for worker in live if shared.name in worker.providers]
    troubles = [
        (worker.seen_at - timedelta(seconds=health.troubled_for_seconds or 0), health.trouble)
        for worker, health in views
        if health.trouble
    ]
    provider = ProviderStatus(shared.name, "healthy" if views else "unused", workers=len(views))
    if views:
        _, view = views[0]
        provider.dedupe_seconds, provider.dedicated = view.dedupe_seconds, view.dedicated
        provider.rate_per_second, provider.busy_until = view.rate_per_second, shared.next_slot
    if troubles:
        provider.state, provider.workers_backing_off = "backing_off", len(troubles)
        provider.since, provider.why = min(troubles)
        provider.trouble = Trouble.UNREACHABLE
    if shared.paused_at:
        provider.state, provider.why, provider.since = "paused", shared.pause_reason, shared.paused_at
    elif breaker and views:
        provider.state, provider.why, provider.trouble = "backing_off", breaker.cause, breaker.trouble
        provider.since = _opened_at(breaker)
        if breaker.trouble is Trouble.THROTTLING:
            provider.throttled_until = datetime.fromtimestamp(breaker.probe_at(DEFAULT_FAILOVER_SECONDS), UTC)
    else:
        provider.connections = sum(health.connections for _, health in views if not health.trouble)
    return provider


def _opened_at(breaker: CircuitBreaker) -> datetime:
    return datetime.fromtimestamp(breaker.opened_at or 0, UTC)
