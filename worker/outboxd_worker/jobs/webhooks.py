"""The job that delivers one endpoint's webhooks. It takes one thread however many wait, so it holds up no other."""

import asyncio
import json
import time
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp
from prometheus_client import Counter
from sqlalchemy import Connection

from outboxd.config.settings import Settings
from outboxd.delivery.backoff import Backoff
from outboxd.mail.allowlist import Allowlist
from outboxd.net.address_guard import AddressGuard
from outboxd.net.http import open_client
from outboxd.runtime.logs import log
from outboxd.services import webhooks
from outboxd.store import jobs
from outboxd.store.db import AsyncDatabase
from outboxd.store.jobs import JobResult
from outboxd.store.webhooks import webhook_endpoints, webhook_queue
from outboxd.store.webhooks.webhook_endpoints import EndpointTarget
from outboxd.store.webhooks.webhook_queue import DueWebhook, WebhookAttempt
from outboxd_worker.jobs.lease import JobLease
from outboxd_worker.jobs.webhook_request import Reply, post

CONNECTIONS = 10
BATCH_EVENTS = 200
RUN_SECONDS = 10
MAX_PROBE_GAP_SECONDS = 60
WITHHELD = "not sent: its recipient is not in allow_recipients"

Posted = tuple[DueWebhook, Reply]

_POSTS = Counter("outboxd_webhook_attempts", "Attempts to deliver a webhook.", ["result"])


class _Clients(NamedTuple):
    trusting: aiohttp.ClientSession
    guarded: aiohttp.ClientSession


async def run(database: AsyncDatabase, settings: Settings, lease: JobLease) -> JobResult:
    async with open_client() as trusting, open_client(guard=AddressGuard(settings.webhook_allowed_networks)) as guarded:
        return await _EndpointRun(database, settings, lease, _Clients(trusting, guarded)).run()


class _EndpointRun:
    def __init__(self, database: AsyncDatabase, settings: Settings, lease: JobLease, clients: _Clients) -> None:
        assert lease.job.endpoint_id is not None
        self._database, self._settings, self._lease, self._clients = database, settings, lease, clients
        self._endpoint_id = lease.job.endpoint_id
        self._ends_at = time.monotonic() + RUN_SECONDS

    async def run(self) -> JobResult:
        while self._may_continue():
            target, events = await self._database.run(self._read)
            if not (target and events):
                break
            if allowlist := self._settings.allow_recipients:
                events = await self._database.run(self._withhold, events, allowlist)
            posted: list[Posted] = []
            try:
                await self._post_batch(target, events, posted)
            finally:
                # In a drain too: what goes unrecorded is sent again.
                if posted:
                    self._report(posted)
                    await self._database.run(self._record, posted)
            if result := self._backoff_after([reply for _, reply in posted]):
                return result
        return JobResult()

    def _may_continue(self) -> bool:
        return self._lease.may_continue() and time.monotonic() < self._ends_at

    def _read(self, connection: Connection) -> tuple[EndpointTarget | None, list[DueWebhook]]:
        target = webhook_endpoints.target(connection, self._endpoint_id)
        return target, webhook_queue.due(connection, self._endpoint_id, BATCH_EVENTS)

    def _withhold(self, connection: Connection, events: list[DueWebhook], allowlist: Allowlist) -> list[DueWebhook]:
        """Fail the webhooks about other recipients, and return the rest. A copy of production's data has both kinds."""
        recipients = {event.id: json.loads(event.payload)["data"].get("recipient") or "" for event in events}
        withheld = {event_id for event_id, recipient in recipients.items() if not allowlist.allows(recipient)}
        attempts = [WebhookAttempt(event_id, WITHHELD, retry_in=0) for event_id in withheld]
        webhook_queue.record(connection, self._endpoint_id, attempts, give_up_seconds=0)
        return [event for event in events if event.id not in withheld]

    async def _post_batch(self, target: EndpointTarget, events: Sequence[DueWebhook], posted: list[Posted]) -> None:
        """Post over several connections. Each stops at its first failure, to spare an endpoint that is down."""
        waiting = list(reversed(events))
        client = self._clients.guarded if target.public_only else self._clients.trusting

        async def post_in_turn() -> None:
            while waiting and self._may_continue():
                event = waiting.pop()
                reply = await post(client, target, event, self._settings.webhook_timeout_seconds)
                posted.append((event, reply))
                if reply.gone or reply.asks_for_a_pause:
                    waiting.clear()
                if not reply.delivered:
                    return

        async with asyncio.TaskGroup() as connections:
            for _ in events[:CONNECTIONS]:
                connections.create_task(post_in_turn())

    def _record(self, connection: Connection, posted: Sequence[Posted]) -> None:
        settings = self._settings
        if jobs.renew(connection, self._lease.job, settings.lease_seconds):
            worst = max((reply for _, reply in posted), key=lambda reply: (reply.gone, not reply.delivered))
            webhook_endpoints.note_reply(connection, self._endpoint_id, worst.text)
            if worst.gone and webhook_endpoints.target(connection, self._endpoint_id):
                webhooks.change(connection, "outboxd", self._endpoint_id, "disable", worst.text)
        else:  # As with mail, only a success counts from a holder that has lost its lease.
            posted = [(event, reply) for event, reply in posted if reply.delivered]
        backoff = Backoff(settings.retry_base_seconds, settings.retry_cap_seconds)
        attempts = [
            WebhookAttempt(event.id, reply.text, None if reply.delivered else backoff.half_jitter(event.attempts + 1))
            for event, reply in posted
        ]
        webhook_queue.record(connection, self._endpoint_id, attempts, settings.webhook_give_up_seconds)

    def _backoff_after(self, replies: Sequence[Reply]) -> JobResult | None:
        """Return a wait for the whole endpoint if it asked for one, or if it accepted nothing."""
        pauses = [reply.retry_after or 0 for reply in replies if reply.asks_for_a_pause]
        some_delivered = any(reply.delivered for reply in replies)
        if not replies or (some_delivered and not pauses):
            return None
        longest = min(self._settings.retry_cap_seconds, MAX_PROBE_GAP_SECONDS)
        failures = 1 if some_delivered else self._lease.job.failures + 1
        pause = Backoff(self._settings.retry_base_seconds, longest).half_jitter(failures)
        return JobResult(max([pause, *pauses]), failed=not some_delivered)

    def _report(self, posted: Sequence[Posted]) -> None:
        failures = [reply.text for _, reply in posted if not reply.delivered]
        _POSTS.labels("delivered").inc(len(posted) - len(failures))
        _POSTS.labels("failed").inc(len(failures))
        if failures:
            log.warning("webhook.failed", endpoint_id=self._endpoint_id, events=len(failures), reply=failures[-1])
