"""A snapshot of the workers, providers and pauses, which shows whether anything can send."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.oncall.context import AdminContext
from outboxd.store.db import db_now
from outboxd.store.identity import accounts
from outboxd.store.queue import providers, workers
from outboxd.store.queue.providers import PausedSender
from outboxd.store.queue.workers import WorkerStatus

ProviderState = Literal["healthy", "backing_off", "paused", "unused"]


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

    def describe(self) -> str:
        if self.state == "paused":
            return f"Provider {self.name} is paused: {self.why}"
        if self.throttled_until:
            return f"Provider {self.name} is throttling us: {self.why}"
        where = f" on {self.workers_backing_off} of {self.workers} workers" if self.connections else ""
        return f"Provider {self.name} is backing off{where}: {self.why}"


class PausedAccount(Struct):
    id: int
    name: str
    reason: str | None
    paused_at: datetime
    waiting: int = 0


class Fleet(Struct):
    at: datetime
    providers: list[ProviderStatus]
    workers: list[WorkerStatus]
    silent_workers: list[WorkerStatus]
    paused_accounts: list[PausedAccount]
    paused_senders: list[PausedSender]

    def unhealthy_providers(self) -> list[ProviderStatus]:
        return [provider for provider in self.providers if provider.state in ("paused", "backing_off")]

    def can_send(self) -> bool:
        return any(provider.connections for provider in self.providers)


def read(connection: Connection, context: AdminContext) -> Fleet:
    now, everyone = db_now(connection), workers.list_all(connection)
    live = [worker for worker in everyone if worker.live]
    shared = {name: providers.ProviderRow(name) for name in context.providers}
    shared |= {provider.name: provider for provider in providers.list_all(connection)}
    return Fleet(
        now,
        [_provider(shared[name], live, now) for name in sorted(shared)],
        live,
        [worker for worker in everyone if not worker.live],
        [
            PausedAccount(a.id, a.name, a.pause_reason, a.paused_at)
            for a in accounts.list_all(connection)
            if a.paused_at
        ],
        providers.paused_senders(connection),
    )


def _provider(shared: providers.ProviderRow, live: list[WorkerStatus], now: datetime) -> ProviderStatus:
    views = [(worker, worker.providers[shared.name]) for worker in live if shared.name in worker.providers]
    troubles = [
        (worker.seen_at - timedelta(seconds=health.troubled_for_seconds or 0), health.trouble)
        for worker, health in views
        if health.trouble
    ]
    provider = ProviderStatus(shared.name, "healthy" if views else "unused", workers=len(views))
    provider.dedupe_seconds = views[0][1].dedupe_seconds if views else None
    if troubles:
        provider.state, provider.workers_backing_off = "backing_off", len(troubles)
        provider.since, provider.why = min(troubles)
    if shared.paused_at:
        provider.state, provider.why, provider.since = "paused", shared.pause_reason, shared.paused_at
    elif shared.throttled_until and shared.throttled_until > now:
        provider.state, provider.why = "backing_off", shared.throttle_cause
        provider.throttled_until = shared.throttled_until
    else:
        provider.connections = sum(health.connections for _, health in views if not health.trouble)
    return provider
