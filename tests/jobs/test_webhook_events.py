"""Which events a change of state writes."""

import pytest
from sqlalchemy import event

from outboxd.services import complete, maintenance, suppressions
from outboxd.services.complete import Completion
from outboxd.services.save import save_deliveries
from outboxd.store.queue import deliveries
from outboxd.store.webhooks import webhook_endpoints
from tests.jobs.steps import finish, queued_events, replay, subscribe
from tests.support.outbox import POLICY, ending


def kinds(outbox):
    return [(one["type"], one["data"]["recipient"]) for one in queued_events(outbox)]


def test_an_event_names_the_message_and_holds_none_of_its_content(outbox):
    subscribe(outbox)
    outbox.add_stream("orders")
    [message_id] = finish(outbox, subject="marker", text="marker", stream="orders", metadata={"order": "né 7"})

    [row] = outbox.sql("SELECT notification_id::text, key FROM messages")
    [written] = queued_events(outbox)
    assert written.keys() == {"type", "timestamp", "data"}
    assert written["type"] == "email.sent"
    assert written["data"] == {
        "message_id": message_id,
        "notification_id": row["notification_id"],
        "idempotency_key": row["key"],
        "stream": "orders",
        "state": "sent",
        "recipient": "ada@example.org",
        "recipient_state": "sent",
        "cause": None,
        "permanent": None,
        "suppressed": False,
        "metadata": {"order": "né 7"},
        "trace_id": None,
    }


@pytest.mark.parametrize(
    ("result", "expected"),
    [("sent", ["sent"]), ("refused", ["failed"]), ("unknown", ["held"]), ("deferred", []), ("unavailable", [])],
)
def test_each_recipient_gets_the_event_of_its_result(outbox, result, expected):
    subscribe(outbox)
    outbox.accept(to=["a@example.org", "b@example.org"], if_unsure="hold")
    outbox.settle(ending(outbox.claim()[0], result))
    assert kinds(outbox) == [(f"email.{name}", to) for name in expected for to in ("a@example.org", "b@example.org")]


def test_a_suppressed_recipient_fails_with_the_cause(outbox):
    subscribe(outbox)
    outbox.database.run(suppressions.add, "someone", 1, ["ada@example.org"], "asked")
    outbox.accept()
    [claimed] = outbox.claim()
    outbox.settle(Completion(claimed.delivery, claimed.delivery.lease, suppressed=claimed.suppressed))
    [written] = queued_events(outbox)
    told = written["type"], written["data"]["recipient_state"], written["data"]["cause"]
    assert told == ("email.failed", "suppressed", "suppressed: asked")


def test_mail_that_expires_says_so(outbox):
    subscribe(outbox)
    outbox.accept(expires_in=3600)
    outbox.sql("UPDATE messages SET expires_at = now(); UPDATE outbox SET review_at = now()")
    outbox.database.run(maintenance.apply_deadlines, POLICY)
    assert kinds(outbox) == [("email.expired", "ada@example.org")]


def test_a_settle_that_is_repeated_or_a_save_that_changes_nothing_adds_no_event(outbox):
    subscribe(outbox)
    sent_and_held = outbox.accept(2, if_unsure="hold")
    endings = [ending(one, result) for one, result in zip(outbox.claim(), ("sent", "unknown"), strict=True)]

    outbox.settle(*endings)
    outbox.settle(*endings)
    outbox.database.run(lambda connection: save_deliveries(connection, deliveries.lock(connection, sent_and_held)))

    assert sorted(name for name, _ in kinds(outbox)) == ["email.held", "email.sent"]


def test_failing_again_after_a_replay_is_a_new_event(outbox):
    subscribe(outbox)
    message_ids = finish(outbox, "refused")
    outbox.database.run(replay, message_ids)
    outbox.settle(ending(outbox.claim()[0], "refused"))
    assert kinds(outbox) == [("email.failed", "ada@example.org")] * 2


def test_a_change_that_is_rolled_back_leaves_no_event(outbox):
    def settle_and_fail(connection):
        complete.complete_and_start(connection, [ending(claimed, "sent")], [], POLICY)
        raise RuntimeError

    subscribe(outbox)
    outbox.accept()
    [claimed] = outbox.claim()
    with pytest.raises(RuntimeError):
        outbox.database.run(settle_and_fail)
    assert queued_events(outbox) == []


def test_only_the_accounts_active_endpoints_that_chose_the_type_get_it(outbox):
    outbox.add_account("other")
    wanted = [subscribe(outbox).id, subscribe(outbox, types=["sent"]).id]
    subscribe(outbox, types=["failed", "held"])
    subscribe(outbox, account="other")
    outbox.database.run(webhook_endpoints.disable, subscribe(outbox).id)
    outbox.database.run(webhook_endpoints.remove, subscribe(outbox).id)

    finish(outbox)

    assert [row["endpoint_id"] for row in outbox.sql("SELECT endpoint_id FROM webhook_events ORDER BY 1")] == wanted


def test_an_account_with_no_endpoint_pays_no_statement(outbox):
    def statements_to_settle(bearer):
        def settle(connection):
            event.listen(connection, "before_cursor_execute", lambda *call: statements.append(call[2]))
            complete.complete_and_start(connection, endings, [], POLICY)

        outbox.accept(5, bearer=bearer)
        statements, endings = [], [ending(one, "sent") for one in outbox.claim()]
        outbox.database.run(settle)
        return statements

    _, watched_key = outbox.add_account("watched")
    subscribe(outbox, account="watched")

    plain, has_webhooks = statements_to_settle(outbox.key), statements_to_settle(watched_key)

    assert not any("webhook" in statement for statement in plain)
    assert len(has_webhooks) == len(plain) + 2
