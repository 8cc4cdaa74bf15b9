"""Who may write a claim's result, when leases lapse and reports come late or twice."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from outboxd.delivery.model import ProviderInfo
from outboxd.delivery.results import Blame
from outboxd.services import complete, maintenance
from outboxd.services.start import StartRequest, release_unacknowledged
from outboxd.store.queue import leases
from outboxd.store.reports import messages
from tests.support.outbox import POLICY, ending
from tests.support.waiting import wait_until


def lapse_all(outbox):
    outbox.sql("UPDATE outbox SET lease_until = now() - interval '1 s' WHERE status = 'leased'")
    return outbox.database.run(maintenance.expire_leases, 0, POLICY)


def history(outbox, message_id):
    message = outbox.database.run(messages.view, message_id)
    return message.state, [attempt.result for attempt in message.attempts]


def test_a_write_retried_after_its_commit_records_one_attempt(outbox):
    sent, deferred = outbox.accept(2)
    claimed = {one.delivery.message_id: one for one in outbox.claim()}
    endings = ending(claimed[sent], "sent"), ending(claimed[deferred], "deferred")

    outbox.settle(*endings)
    outbox.settle(*endings)

    assert (history(outbox, sent), history(outbox, deferred)) == (("sent", ["sent"]), ("retrying", ["deferred"]))
    assert outbox.sql("SELECT deferrals FROM outbox") == [{"deferrals": 1}]


@pytest.mark.parametrize("stale_result", ["deferred", "refused", "unknown", "unavailable"])
def test_a_worker_that_lost_its_lease_can_change_nothing_with_a_failure(outbox, stale_result):
    [message_id] = outbox.accept()
    [stale] = outbox.claim()
    lapse_all(outbox)
    [current] = outbox.claim()

    outbox.settle(ending(stale, stale_result))
    assert history(outbox, message_id) == ("sending", ["unknown"])
    outbox.settle(ending(current, "sent"))
    outbox.settle(ending(stale, stale_result))
    assert history(outbox, message_id) == ("sent", ["unknown", "sent"])


@pytest.mark.parametrize("if_unsure", ["resend", "hold"])
def test_a_late_sent_is_recorded_and_stops_the_retry(outbox, if_unsure):
    [message_id] = outbox.accept(if_unsure=if_unsure)
    [stale] = outbox.claim()
    lapse_all(outbox)

    outbox.settle(ending(stale, "sent"))

    assert history(outbox, message_id) == ("sent", ["unknown", "sent"])
    assert outbox.claim() == []


def test_a_late_sent_for_some_survives_the_new_holders_failure(outbox):
    [message_id] = outbox.accept(to=["a@example.org", "b@example.org"])
    [stale] = outbox.claim()
    lapse_all(outbox)
    [current] = outbox.claim()
    late = ending(stale, "sent")
    late.attempt.outcomes[1] = ending(stale, "deferred").attempt.outcomes[1]

    outbox.settle(late)
    assert outbox.database.run(leases.renew, [ending(current, "sent").claim()], 15) == set()
    outbox.settle(ending(current, "refused"))

    message = outbox.database.run(messages.view, message_id)
    assert (message.state, [recipient.state for recipient in message.recipients]) == ("partial", ["sent", "failed"])


def test_only_lapsed_leases_are_reclaimed_and_not_just_after_the_server_started(outbox):
    outbox.accept(2)
    renewed, lapsed = outbox.claim()
    outbox.sql("UPDATE outbox SET lease_until = now() - interval '1 s'")
    outbox.database.run(leases.renew, [ending(renewed, "sent").claim()], 15)

    assert outbox.database.run(maintenance.expire_leases, 86_400, POLICY) == []
    assert [one.message_id for one in outbox.database.run(maintenance.expire_leases, 0, POLICY)] == [
        lapsed.delivery.message_id
    ]


def test_a_claim_whose_reply_was_lost_is_released_at_no_cost(outbox):
    [message_id] = outbox.accept(if_unsure="hold")
    [unseen] = outbox.claim()
    outbox.database.run(release_unacknowledged, unseen.delivery.lease.token)
    assert history(outbox, message_id) == ("queued", [])


def test_renewing_settling_and_reclaiming_at_once_neither_deadlock_nor_lose_a_sent(outbox):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            outbox.accept(100, sensitive=True)
            outbox.accept(100)
            endings = [ending(claimed, "sent") for claimed in outbox.claim(200)]
            outbox.sql("UPDATE outbox SET lease_until = now() - interval '1 s'")
            racers = [
                pool.submit(outbox.database.run, maintenance.expire_leases, 0, POLICY),
                pool.submit(outbox.database.run, leases.renew, [one.claim() for one in endings[::3]], 15),
                pool.submit(outbox.settle, *endings[::-2]),
                pool.submit(outbox.settle, *endings[::2]),
            ]
            for racer in racers:
                racer.result()
    assert (outbox.states(), outbox.count("outbox"), outbox.count("contents")) == ({"sent": 1000}, 0, 500)


def test_the_schema_refuses_impossible_rows(outbox):
    outbox.accept()
    changes = ["outbox SET status = 'leased'", "outbox SET claim_token = gen_random_uuid()"]
    changes += ["outbox SET status = 'parked'", "outbox SET pinned_to = 'main'", "receipts SET message_id = NULL"]
    for change in changes:
        with pytest.raises(psycopg.IntegrityError):
            outbox.sql(f"UPDATE {change}")


@pytest.mark.parametrize("if_unsure", ["resend", "hold"])
def test_an_expired_lease_that_was_only_reserved_costs_nothing(outbox, if_unsure):
    started, reserved = outbox.accept(2, if_unsure=if_unsure)
    outbox.claim(1), outbox.reserve(1)
    lapse_all(outbox)
    assert (history(outbox, started)[1], history(outbox, reserved)) == (["unknown"], ("queued", []))


def test_a_claim_that_was_lost_cannot_be_started(outbox):
    outbox.accept()
    [stale] = outbox.reserve()
    lapse_all(outbox)
    outbox.reserve()
    request = StartRequest(ProviderInfo("main"), [ending(stale, "sent").claim()])

    [result] = outbox.database.run(complete.complete_and_start, [], [request], POLICY).starts

    assert (result.delays, result.lost, outbox.count("outbox WHERE started")) == ({}, set(request.claims), 0)


def test_a_success_that_a_failing_breaker_needs_waits_for_its_lock(outbox):
    outbox.accept(2)
    failing, passing = outbox.claim()
    failure = ending(failing, "deferred")
    failure.attempt = failure.attempt.changed(lambda _: True, blame=Blame.UNPROVEN)
    outbox.settle(failure)

    with ThreadPoolExecutor() as pool, outbox.connect() as other_worker:
        other_worker.execute("SELECT FROM breakers FOR UPDATE")
        writing = pool.submit(outbox.settle, ending(passing, "sent"))
        wait_until(
            lambda: (
                writing.done()
                or outbox.count("pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()")
            )
        )

    assert outbox.count("breakers WHERE state ->> 'accepted' = '1'") == 3
