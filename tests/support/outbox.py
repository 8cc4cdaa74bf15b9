"""Drives the store directly, for tests that need a database and no process."""

import pytest

from outboxd.auth.principal import hash_secret
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.results import Result, Verdict
from outboxd.delivery.transitions import Report, RetryPolicy
from outboxd.intake import idempotency
from outboxd.intake.model import Submission
from outboxd.mail.request import MessageRequest
from outboxd.mail.validation import validate
from outboxd.services import accept, complete
from outboxd.services.accept import Terms
from outboxd.services.complete import Settlement
from outboxd.store.identity import credentials
from outboxd.store.queue import claims, providers
from outboxd.store.queue.claims import Lane, Order
from tests.support.site import MESSAGE, Site, new_key

POLICY = RetryPolicy(Backoff(3600, 3600), 86_400)


def order(most_rows=10, **fields):
    usual = Order(idempotency.new_id(), "main", None, 15, Lane(), most_rows, 2**26, 0, [])
    return usual._replace(**fields)


def ending(claimed, result):
    delivery = claimed.delivery
    envelope = delivery.envelope()
    verdicts = [Verdict(Result(result), result, result)] * len(envelope.addresses)
    return Settlement(delivery, delivery.lease, Report(delivery.lease, envelope, verdicts))


class Outbox(Site):
    def caller(self, bearer=None):
        return self.database.run(credentials.authenticate, hash_secret(bearer or self.key))

    def accept(self, count=1, bearer=None, **fields):
        """Returns the message IDs."""
        document, message_ids = MESSAGE | fields, []
        request, fingerprint = validate(MessageRequest, document), idempotency.fingerprint(document)
        caller = self.caller(bearer)
        for first in range(0, count, 500):
            batch = [
                Submission(caller, new_key(), fingerprint, request, "request", 1)
                for _ in range(min(500, count - first))
            ]
            message_ids += [receipt.id for receipt in self.database.run(accept.accept, batch, Terms(3600, 10))]
        return message_ids

    def claim(self, most_rows=10, **fields):
        return self.database.run(claims.claim, order(most_rows, **fields)).claimed

    def settle(self, *endings):
        if overtaken := self.database.run(complete.settle_held, endings, POLICY):
            self.database.run(complete.settle_overtaken, overtaken, POLICY)


@pytest.fixture
def outbox(database_url, tmp_path):
    with Outbox(database_url, tmp_path) as store:
        store.database.run(providers.register, ["main", "backup"])
        yield store
