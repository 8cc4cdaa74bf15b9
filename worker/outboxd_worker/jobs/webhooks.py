"""The job that delivers one endpoint's events. It takes one thread however many wait, so it holds up no other."""

import asyncio
import time
from collections.abc import Sequence

import aiohttp
from prometheus_client import Counter
from sqlalchemy import Connection

from outboxd.config.settings import Settings
from outboxd.delivery.backoff import Backoff
from outboxd.runtime.logs import log
from outboxd.store import audit, jobs
from outboxd.store.db.engine import AsyncDatabase
from outboxd.store.jobs import Rest
from outboxd.store.webhooks import webhook_endpoints, webhook_queue
from outboxd.store.webhooks.webhook_endpoints import Target
from outboxd.store.webhooks.webhook_queue import DueEvent, Try
from outboxd_worker.jobs.courtesy import Courtesy
from outboxd_worker.jobs.lease import Tenure
from outboxd_worker.jobs.webhook_request import Reply, post
from outboxd_worker.net.http import open_client

CONNECTIONS = 10
BATCH_EVENTS = 200
TURN_SECONDS = 10
LONGEST_PROBE_GAP_SECONDS = 60

Tried = tuple[DueEvent, Reply]

_POSTS = Counter("outboxd_webhook_attempts", "Attempts to deliver a webhook.", ["result"])


async def run(database: AsyncDatabase, settings: Settings, tenure: Tenure) -> Rest:
    async with open_client() as client:
        return await _Turn(database, settings, tenure, client).run()


class _Turn:
    def __init__(
        self, database: AsyncDatabase, settings: Settings, tenure: Tenure, client: aiohttp.ClientSession
    ) -> None:
        assert tenure.job.endpoint_id is not None
        self._database, self._settings, self._tenure, self._client = database, settings, tenure, client
        self._endpoint_id = tenure.job.endpoint_id
        self._ends_at = time.monotonic() + TURN_SECONDS

    async def run(self) -> Rest:
        courtesy = Courtesy()
        while self._may_go_on():
            target, events = await self._database.run(self._read)
            if not (target and events):
                break
            tried: list[Tried] = []
            try:
                await self._post_batch(target, events, tried)
            finally:
                # In a drain too: what goes unrecorded is sent again.
                if tried:
                    self._report(tried)
                    await self._database.run(self._record, tried)
            if rest := self._rest_after([reply for _, reply in tried]):
                return rest
            await courtesy.give_way()
        return Rest()

    def _may_go_on(self) -> bool:
        return self._tenure.may_go_on() and time.monotonic() < self._ends_at

    def _read(self, connection: Connection) -> tuple[Target | None, list[DueEvent]]:
        target = webhook_endpoints.target(connection, self._endpoint_id)
        return target, webhook_queue.due(connection, self._endpoint_id, BATCH_EVENTS)

    async def _post_batch(self, target: Target, events: Sequence[DueEvent], tried: list[Tried]) -> None:
        """A connection stops at its first failure, so an endpoint that is down gets a probe and not its backlog."""
        waiting = list(reversed(events))

        async def post_in_turn() -> None:
            while waiting and self._may_go_on():
                event = waiting.pop()
                reply = await post(self._client, target, event, self._settings.webhook_timeout_seconds)
                tried.append((event, reply))
                if reply.gone or reply.asks_for_a_pause:
                    waiting.clear()
                if not reply.taken:
                    return

        async with asyncio.TaskGroup() as connections:
            for _ in events[:CONNECTIONS]:
                connections.create_task(post_in_turn())

    def _record(self, connection: Connection, tried: Sequence[Tried]) -> None:
        settings = self._settings
        if jobs.renew(connection, self._tenure.job, settings.lease_seconds):
            gravest = max((reply for _, reply in tried), key=lambda reply: (reply.gone, not reply.taken))
            webhook_endpoints.note_reply(connection, self._endpoint_id, gravest.words, gravest.gone)
            if gravest.gone:
                detail = {"endpoint_id": self._endpoint_id}
                audit.record(connection, "outboxd", "webhook.disable", reason=gravest.words, detail=detail)
        else:  # As with mail, only a success counts from a holder that has lost its lease.
            tried = [(event, reply) for event, reply in tried if reply.taken]
        backoff = Backoff(settings.retry_base_seconds, settings.retry_cap_seconds)
        tries = [
            Try(event.id, reply.words, None if reply.taken else backoff.pause(event.attempts + 1))
            for event, reply in tried
        ]
        webhook_queue.record(connection, self._endpoint_id, tries, settings.webhook_give_up_seconds)

    def _rest_after(self, replies: Sequence[Reply]) -> Rest | None:
        """The whole endpoint backs off if it asks to, or if it took nothing."""
        pauses = [reply.retry_after or 0 for reply in replies if reply.asks_for_a_pause]
        some_taken = any(reply.taken for reply in replies)
        if not replies or (some_taken and not pauses):
            return None
        longest = min(self._settings.retry_cap_seconds, LONGEST_PROBE_GAP_SECONDS)
        failures = 1 if some_taken else self._tenure.job.failures + 1
        pause = Backoff(self._settings.retry_base_seconds, longest).pause(failures)
        return Rest(max([pause, *pauses]), failed=not some_taken)

    def _report(self, tried: Sequence[Tried]) -> None:
        failures = [reply.words for _, reply in tried if not reply.taken]
        _POSTS.labels("delivered").inc(len(tried) - len(failures))
        _POSTS.labels("failed").inc(len(failures))
        if failures:
            log.warning("webhook.failed", endpoint_id=self._endpoint_id, events=len(failures), reply=failures[-1])
