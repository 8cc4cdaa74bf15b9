"""What retention removes, what it leaves, and its races."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

import pytest
from sqlalchemy import event

from outboxd.auth.secrets import hash_secret
from outboxd.config.settings import Settings
from outboxd.errors import IdempotencyExpired
from outboxd.intake import idempotency
from outboxd.intake.model import Submission
from outboxd.mail.request import MessageRequest
from outboxd.mail.validation import validate
from outboxd.services import accept, keys
from outboxd.services.retention import Sweep
from outboxd.store import audit, jobs, retention
from outboxd.store.intake import receipts
from outboxd.store.retention import BATCH_ROWS
from outboxd.store.webhooks import webhook_endpoints
from tests.jobs.steps import finish, prune, replay, settings_of, start, subscribe
from tests.support.outbox import ending
from tests.support.site import MESSAGE

HISTORY = ("messages", "contents", "outcomes", "attempts", "audit")


def age(outbox, days):
    outbox.sql("UPDATE outcomes SET changed_at = changed_at - make_interval(days => %s)", days)
    outbox.sql("UPDATE messages SET accepted_at = accepted_at - make_interval(days => %s)", days)


def retry(connection, outbox):
    key = outbox.sql("SELECT key FROM receipts")[0]["key"]
    request, fingerprint = validate(MessageRequest, MESSAGE), idempotency.fingerprint(MESSAGE)
    submission = Submission(outbox.principal(), key, fingerprint, request, "request", 1)
    return accept.accept(connection, [submission], Settings(database_url="postgres://", receipt_seconds=3600))[0]


def test_content_goes_after_30_days_and_history_after_90(outbox):
    finish(outbox, "sent", headers={"Message-ID": "<1@shop.test>"})
    finish(outbox, "refused")
    outbox.database.run(audit.record, "someone", "key.create")

    age(outbox, 29)
    assert prune(outbox) == {}
    age(outbox, 2)
    assert (prune(outbox), prune(outbox)) == ({"contents": 2}, {})
    assert [outbox.count(table) for table in HISTORY] == [2, 0, 2, 2, 3]
    age(outbox, 58)
    assert prune(outbox) == {}
    age(outbox, 2)
    assert prune(outbox) == {"histories": 2}
    assert [outbox.count(table) for table in (*HISTORY, "receipts")] == [0, 0, 0, 0, 1, 2]
    assert outbox.count("message_id_headers") == 0


def test_a_history_window_shorter_than_the_content_window_leaves_no_content_behind(outbox):
    finish(outbox)
    age(outbox, 2)
    assert prune(outbox, history_seconds=86_400) == {"contents": 1, "histories": 1}
    assert outbox.count("contents") == 0


def test_unfinished_and_held_mail_is_never_pruned(outbox):
    outbox.accept(4, if_unsure="hold")
    held, retrying, _sending = outbox.claim(3)
    outbox.settle(ending(held, "unknown"), ending(retrying, "deferred"))
    age(outbox, 10_000)
    assert prune(outbox) == {}
    assert (outbox.states(), outbox.count("contents")) == ({"held": 1, "retrying": 1}, 4)


def test_one_process_in_the_fleet_gets_the_pruning_and_it_comes_due_again(outbox):
    with ThreadPoolExecutor(4) as pool:
        [ticket] = chain(*pool.map(lambda _: outbox.database.run(jobs.lease_due, 15, 8), range(4)))
    outbox.database.run(jobs.finish, start(outbox, ticket), jobs.JobResult(60))
    assert outbox.database.run(jobs.lease_due, 15, 8) == []
    outbox.sql("UPDATE jobs SET due_at = due_at - interval '60 s'")
    assert [ticket.kind for ticket in outbox.database.run(jobs.lease_due, 15, 8)] == ["prune"]


def test_sensitive_content_is_gone_once_sent_with_no_job(outbox):
    finish(outbox, sensitive=True)
    assert outbox.count("contents") == 0


def test_batches_are_small_and_the_sweep_reaches_every_row_even_when_all_have_one_time(outbox):
    total = 2 * BATCH_ROWS + 7
    subscribe(outbox)
    finish(outbox, count=total)
    outbox.sql("UPDATE outcomes SET changed_at = '2001-01-01'; UPDATE receipts SET expires_at = '2001-01-01'")
    outbox.sql("UPDATE webhook_events SET state = 'delivered', due_at = NULL, since = '2001-01-01'")

    sweep, sums = Sweep(settings_of(outbox)), [0]
    while not sweep.done:
        outbox.database.run(sweep.next_batch)
        sums.append(sum(sweep.removed.values()))

    assert max(after - before for before, after in pairwise(sums)) == BATCH_ROWS
    assert [sweep.removed[what] for what in ("receipts", "contents", "histories", "events")] == [total] * 4


def test_a_batch_of_contents_is_bounded_in_bytes_too(outbox):
    finish(outbox, count=3)
    outbox.sql("UPDATE messages SET size = %s", retention.BATCH_BYTES + 1)
    age(outbox, 31)
    sweep = Sweep(settings_of(outbox))
    while not sweep.removed["contents"]:
        outbox.database.run(sweep.next_batch)
    assert (sweep.removed["contents"], prune(outbox)) == (1, {"contents": 2})


def test_an_expired_receipt_becomes_a_tombstone_and_its_key_is_still_refused(outbox):
    [message_id] = finish(outbox)
    assert prune(outbox) == {}
    outbox.sql("UPDATE receipts SET expires_at = now()")
    age(outbox, 100)

    assert prune(outbox) == {"receipts": 1, "contents": 1, "histories": 1}

    answer = outbox.database.run(retry, outbox)
    assert (type(answer), answer.message_id) == (IdempotencyExpired, message_id)
    assert (outbox.count("receipts WHERE fingerprint IS NULL"), outbox.count("messages")) == (1, 0)


def test_a_retry_and_the_pruning_of_its_receipt_never_wait_for_each_other(outbox):
    def prune_during_a_retry(connection):
        connection.exec_driver_sql(f"SELECT {receipts.TRY_LOCK_KEY} FROM receipts")  # As its first statement does.
        return retry(connection, outbox), prune(outbox)

    def retry_during_pruning(connection):
        sweep = Sweep(settings_of(outbox))
        sweep.next_batch(connection)
        assert outbox.sql(f"SELECT {receipts.TRY_LOCK_KEY} AS free FROM receipts") == [{"free": False}]
        return outbox.database.run(retry, outbox), sweep.removed["receipts"]

    outbox.accept()
    outbox.sql("UPDATE receipts SET expires_at = now()")

    first, skipped = outbox.database.run(prune_during_a_retry)
    second, entombed = outbox.database.run(retry_during_pruning)

    assert (type(first), skipped, type(second), entombed) == (IdempotencyExpired, {}, IdempotencyExpired, 1)
    assert outbox.count("messages") == 1


def test_a_replay_under_way_keeps_its_content(outbox):
    message_ids = finish(outbox, "refused")
    age(outbox, 100)
    assert outbox.database.run(lambda connection: (replay(connection, message_ids), prune(outbox))) == (None, {})
    assert prune(outbox) == {}
    assert outbox.claim()[0].content


def test_a_replay_that_commits_just_before_the_sweep_takes_its_lock_keeps_its_content(outbox):
    def sweep_all(connection):
        # Stands for a commit between the snapshot of the statement that finds the message and its lock.
        @event.listens_for(connection, "after_cursor_execute")
        def replay_meanwhile(_connection, _cursor, statement, *_):
            if "FOR NO KEY UPDATE SKIP LOCKED" in statement:
                outbox.sql("UPDATE outcomes SET state = 'queued', changed_at = now()")

        sweep = Sweep(settings_of(outbox))
        while not sweep.done:
            sweep.next_batch(connection)

    finish(outbox, "refused")
    age(outbox, 100)
    outbox.database.run(sweep_all)
    assert (outbox.states(), outbox.count("contents")) == ({"queued": 1}, 1)


def test_a_replay_after_the_content_has_gone_is_refused(outbox):
    message_ids = finish(outbox, "refused")
    age(outbox, 31)
    prune(outbox)
    assert outbox.database.run(replay, message_ids) == "its content was erased"


@pytest.mark.parametrize(("removed", "expected"), [(False, {"events": 2}), (True, {"events": 2, "stranded_events": 1})])
def test_old_events_go_but_a_pending_one_waits_for_an_endpoint_that_may_take_it(outbox, removed, expected):
    endpoint = subscribe(outbox)
    for state, [message_id] in {"delivered": finish(outbox), "failed": finish(outbox)}.items():
        outbox.sql("UPDATE webhook_events SET state = %s, due_at = NULL WHERE message_id = %s", state, message_id)
    finish(outbox)
    outbox.sql("UPDATE webhook_events SET since = now() - interval '15 days'")
    if removed:
        outbox.database.run(webhook_endpoints.remove, endpoint.id)
    assert prune(outbox) == expected


def test_expired_tokens_and_stale_meters_go_and_live_ones_stay(outbox):
    for seconds in (-7200, 60):
        outbox.database.run(keys.mint_token, hash_secret(outbox.key), "user", None, seconds)
        outbox.sql("INSERT INTO meters VALUES (%s, 1, now() + make_interval(secs => %s))", str(seconds), seconds)
    assert prune(outbox) == {"tokens": 1, "meters": 1}
    assert (outbox.count("credentials"), outbox.sql("SELECT name FROM meters")) == (2, [{"name": "60"}])
