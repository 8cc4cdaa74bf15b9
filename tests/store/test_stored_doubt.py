"""Doubt must read back as it was written."""

from outboxd.store.queue import deliveries
from tests.support.outbox import ending


def test_doubt_that_no_dedupe_covers_can_be_loaded_again(outbox):
    [message_id] = outbox.accept()
    [claimed] = outbox.claim()
    outbox.settle(ending(claimed, "unknown"))

    [delivery] = outbox.database.run(deliveries.load, [message_id])

    assert delivery.recipients[0].doubts["main"].covered_until is None
