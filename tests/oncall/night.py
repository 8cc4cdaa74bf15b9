"""Brings mail into each kind of trouble through the store, and runs commands on it without starting a process."""

import io
import json
import sys
import time
from types import SimpleNamespace
from unittest import mock

from msgspec import structs

from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.breaker import Failure, Trouble
from outboxd.delivery.model import RecipientState
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate
from outboxd.delivery.results import CauseCode, RecipientOutcome, Result
from outboxd.oncall.bulk import confirmation, execution, planning
from outboxd.oncall.bulk.action import BulkAction
from outboxd.oncall.context import AdminContext
from outboxd.runtime.ids import new_id
from outboxd.services import health, ingest_event, operators
from outboxd.services.complete import Completion
from outboxd.store.identity.operators import Role
from outboxd.store.queue import breakers, workers
from outboxd.store.queue.workers import Heartbeat, ProviderHealth
from outboxd.store.reports import messages
from outboxd_cli import actions, main
from tests.support.outbox import Outbox

REJECTED = "554 5.7.1 Rejected by policy"
LOST = "The reply was lost"


class Night(Outbox):
    @property
    def context(self):
        return AdminContext(self.database, {}, "ada")

    def attempt(self, result, cause=REJECTED, provider_id=None, most=10_000, **claim):
        """One attempt at everything that is due. `result` may be a list, with one for each recipient."""
        endings = []
        for claimed in self.claim(most, **claim):
            delivery, envelope = claimed.delivery, claimed.delivery.envelope()
            results = result if isinstance(result, list) else [result] * len(envelope.addresses)
            outcomes = [RecipientOutcome(Result(one), cause, cause, provider_message_id=provider_id) for one in results]
            endings.append(Completion(delivery, delivery.lease, AttemptResult(delivery.lease, envelope, outcomes, 5)))
        self.settle(*endings)

    def mail(self, result, count=1, cause=REJECTED, dedupe_seconds=None, **fields):
        message_ids = self.accept(count, **fields)
        self.attempt(result, cause, dedupe_seconds=dedupe_seconds)
        return message_ids

    def failed(self, count=1, cause=REJECTED, **fields):
        return self.mail("refused", count, cause, **fields)

    def held(self, count=1, **fields):
        return self.mail("unknown", count, LOST, if_unsure="hold", **fields)

    def covered(self, count=1, seconds=86_400, **fields):
        """Their replies were lost at a provider that dedupes, and they wait for a retry."""
        message_ids = self.mail("unknown", count, LOST, seconds, **fields)
        self.postpone(message_ids)
        return message_ids

    def retrying(self, count=1, **fields):
        message_ids = self.mail("deferred", count, "451 4.7.1 Greylisted", **fields)
        self.postpone(message_ids)
        return message_ids

    def bounced(self, **fields):
        """One sent message, whose last recipient has bounced for good."""
        [message_id] = self.mail("sent", cause="250 Ok", **fields)
        message = self.view(message_id)
        address, cause = message.recipients[-1].address, "no such mailbox"
        update = RecipientUpdate(
            address, RecipientState.BOUNCED, CauseCode.NO_SUCH_MAILBOX, cause, "550 5.1.1 User unknown"
        )
        self.database.run(ingest_event.receive, "main", ProviderEvent(message.notification_id, None, [update]))
        return message_id

    def open_breaker(self, key, cause, trouble=Trouble.REJECTING, retry_after=None):
        """Returns its ID."""

        def trip(connection):
            [row], now = breakers.lock_or_add(connection, [key]), time.time()
            row.state.trip(Failure(trouble, cause, "", now, now, retry_after=retry_after), 10)
            health.save(connection, [row], 10)
            return row.id

        return self.database.run(trip)

    def park(self, breaker_id):
        self.settle(*(Completion(one.delivery, one.delivery.lease, park_under=breaker_id) for one in self.claim()))

    def postpone(self, message_ids):
        """Backoff is random, and could be next to nothing."""
        statement = "UPDATE outbox SET status = 'waiting', due_at = now() + '30 min' WHERE message_id = ANY(%s)"
        self.sql(statement, message_ids)

    def heartbeat(self, trouble=None, name="box:1", **provider):
        views = {"main": ProviderHealth(trouble, trouble and 90, 10, 86_400, **provider)}
        self.database.run(workers.register, Heartbeat(new_id(), name, "1.2.3", False, 7, views))

    def renew_heartbeats(self):
        """For a test that may last longer than a worker may stay silent."""
        self.sql("UPDATE workers SET seen_at = now()")

    def view(self, message_id):
        return self.database.run(messages.view, message_id)

    def state(self, message_id):
        return self.view(message_id).state

    def operator(self, name="ada", role="operator", accounts=()):
        return self.database.run(operators.create, "test", name, Role(role), accounts).key

    def plan(self, action="replay", **fields):
        """Previews a bulk action. `run` confirms it."""
        bulk = BulkAction(action=action, **fields)
        return SimpleNamespace(bulk=bulk, preview=planning.preview(self.context, bulk))

    def start(self, plan):
        bulk = structs.replace(plan.bulk, reason=plan.bulk.reason or new_id())
        return confirmation.confirm(self.context, bulk, plan.preview.as_of)

    def run(self, plan):
        return execution.execute(self.context, self.start(plan))

    def act(self, action="replay", **order):
        return self.run(self.plan(action, **order))

    def command(self, *arguments, input="", code=0):
        """`code` is the exit code expected."""
        out, err = io.StringIO(), io.StringIO()
        stdin = io.TextIOWrapper(io.BytesIO(input.encode()))
        with (
            mock.patch.multiple(sys, argv=["outboxd", *map(str, arguments)], stdin=stdin, stdout=out, stderr=err),
            mock.patch.object(actions, "STARTED", time.monotonic()),
            mock.patch.object(main, "gc"),
        ):
            try:
                main.main()
            except SystemExit as ending:
                status = ending.code
        if isinstance(status, str):
            status, _ = 1, err.write(status)
        assert (status or 0) == code, out.getvalue() + err.getvalue()
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue())

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "--json", **options).out)


def refusals(plan):
    return {refusal.reason: refusal.count for refusal in plan.preview.refused}
