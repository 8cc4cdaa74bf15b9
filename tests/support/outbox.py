"""Drives the store directly, for tests that need a database and no process."""

import pytest

from outboxd.auth.secrets import hash_secret
from outboxd.config.settings import Settings
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.model import ProviderInfo
from outboxd.delivery.results import RecipientOutcome, Result
from outboxd.delivery.transitions import RetryPolicy
from outboxd.intake import idempotency
from outboxd.intake.model import Submission
from outboxd.mail.request import MessageRequest
from outboxd.mail.validation import validate
from outboxd.runtime.ids import new_id
from outboxd.services import accept, complete
from outboxd.services.authenticate import authenticate
from outboxd.services.complete import Completion
from outboxd.store.queue import claims, leases, providers
from outboxd.store.queue.claims import ClaimRequest, Partition
from tests.support.site import MESSAGE, Site, new_key

POLICY = RetryPolicy(Backoff(3600, 3600), 86_400)


def claim_request(max_rows=10, provider="main", dedupe_seconds=None, identity=None, **fields):
    """Unless `max_started` says otherwise, the claim starts every row that has not failed before."""
    info = ProviderInfo(provider, identity, dedupe_seconds)
    usual = ClaimRequest(new_id(), new_id(), info, 15, Partition(), max_rows, 2**26, max_rows, 0, [], [])
    return usual._replace(**fields)


def ending(claimed, result):
    delivery = claimed.delivery
    envelope = delivery.envelope()
    outcomes = [RecipientOutcome(Result(result), result, result)] * len(envelope.addresses)
    return Completion(delivery, delivery.lease, AttemptResult(delivery.lease, envelope, outcomes))


class Outbox(Site):
    def principal(self, bearer=None):
        return self.database.run(authenticate, hash_secret(bearer or self.key))

    def accept(self, count=1, bearer=None, **fields):
        """Returns the message IDs."""
        document, message_ids = MESSAGE | fields, []
        request, fingerprint = validate(MessageRequest, document), idempotency.fingerprint(document)
        caller = self.principal(bearer)
        for first in range(0, count, 500):
            batch = [
                Submission(caller, new_key(), fingerprint, request, "request", 1)
                for _ in range(min(500, count - first))
            ]
            message_ids += [
                receipt.id
                for receipt in self.database.run(
                    accept.accept, batch, Settings(database_url="postgres://", receipt_seconds=3600)
                )
            ]
        return message_ids

    def claim(self, max_rows=10, **fields):
        """Claims rows and starts them all."""
        claimed = self.reserve(max_rows, **fields)
        ids = [one.delivery.message_id for one in claimed]
        self.database.run(leases.mark_started, ids, claim_request(**fields).provider)
        return claimed

    def reserve(self, max_rows=10, **fields):
        return self.database.run(claims.claim, claim_request(max_rows, max_started=0, **fields)).claimed

    def settle(self, *endings):
        if modified := self.database.run(complete.complete_and_start, endings, [], POLICY).modified:
            self.database.run(complete.complete_modified, modified, POLICY)


@pytest.fixture
def outbox(database_url, tmp_path):
    with Outbox(database_url, tmp_path) as store:
        store.database.run(providers.register, ["main", "backup"])
        yield store
