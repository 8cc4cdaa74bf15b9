"""Sensitive mail that a person could still replay keeps its content until it expires, and no longer."""

from outboxd.delivery import actions
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.results import RecipientOutcome, Result
from outboxd.services.complete import Completion
from outboxd.services.save import save_deliveries
from outboxd.store.queue import deliveries
from outboxd.store.retention import BATCH_ROWS
from tests.jobs.steps import finish, prune, replay

SENSITIVE = {"sensitive": True, "expires_in": 3600}


def pass_hours(outbox, hours):
    outbox.sql("UPDATE messages SET expires_at = expires_at - make_interval(hours => %s)", hours)
    outbox.sql("UPDATE erasures SET due_at = due_at - make_interval(hours => %s)", hours)


def cancel_as_operator(connection, message_ids):
    [delivery] = deliveries.lock(connection, message_ids)
    actions.cancel(delivery, "operator")
    save_deliveries(connection, [delivery])


def test_held_failed_partial_and_cancelled_mail_is_erased_when_it_expires(outbox):
    finish(outbox, "unknown", if_unsure="hold", **SENSITIVE)
    finish(outbox, "refused", **SENSITIVE)
    outbox.database.run(cancel_as_operator, outbox.accept(**SENSITIVE))
    outbox.accept(cc="b@example.org", **SENSITIVE)
    partial = outbox.claim()[0].delivery
    outcomes = [RecipientOutcome(Result.SENT), RecipientOutcome(Result.REFUSED)]
    outbox.settle(Completion(partial, partial.lease, AttemptResult(partial.lease, partial.envelope(), outcomes)))
    kept = finish(outbox, "refused", expires_in=3600) + finish(outbox, "refused", sensitive=True)
    assert (prune(outbox), outbox.count("contents")) == ({}, 6)

    pass_hours(outbox, 1)

    assert (prune(outbox), prune(outbox)) == ({"sensitive": 4}, {})
    assert {str(row["message_id"]) for row in outbox.sql("SELECT message_id FROM contents")} == set(kept)
    assert outbox.states() == {"held": 1, "failed": 3, "cancelled": 1, "partial": 1}


def test_a_sweep_reaches_more_than_one_batch(outbox):
    finish(outbox, "refused", count=BATCH_ROWS + 1, **SENSITIVE)
    pass_hours(outbox, 1)
    assert prune(outbox) == {"sensitive": BATCH_ROWS + 1}


def test_replayed_mail_is_not_erased_under_a_worker(outbox):
    outbox.database.run(replay, finish(outbox, "refused", **SENSITIVE))
    outbox.claim()
    pass_hours(outbox, 1)
    assert (prune(outbox), outbox.count("contents"), outbox.count("erasures")) == ({}, 1, 0)
