"""An endpoint's turn, against a real database and a real socket."""

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from outboxd.services.webhooks import rotate
from outboxd.store import jobs
from outboxd.store.webhooks import webhook_endpoints, webhook_queue
from outboxd.store.webhooks.webhook_queue import WebhookFilter
from outboxd_client import webhooks as client_webhooks
from outboxd_worker.jobs.webhooks import CONNECTIONS
from tests.jobs.receiver import ENDLESS_BODY
from tests.jobs.steps import deliver, end_backoff, finish, prune, run_turn, start, subscribe, webhook_tickets
from tests.support.resend import Answer
from tests.support.scripted import DROP, Hold


def only_event(outbox):
    [row] = outbox.sql("SELECT *, extract(epoch FROM due_at - now()) AS due_in FROM webhook_events")
    return row


def endpoint_state(outbox):
    return outbox.database.run(webhook_endpoints.list_all)[0].state


def test_the_reference_library_and_our_client_both_verify_a_delivery(outbox, receiver):
    secret = subscribe(outbox, receiver.url).secret
    finish(outbox, metadata={"note": '四月 "x"'})

    deliver(outbox)

    [request] = receiver.requests
    assert Webhook(secret).verify(request.body, request.headers) == request.event
    assert client_webhooks.verify(secret, request.headers, request.body) == request.event
    assert request.headers["Content-Type"] == "application/json"
    assert (only_event(outbox)["state"], webhook_tickets(outbox)) == ("delivered", [])


def test_both_secrets_sign_until_the_overlap_ends(outbox, receiver):
    old = subscribe(outbox, receiver.url)
    new = outbox.database.run(rotate, "test", old.id, 3600)
    finish(outbox)
    deliver(outbox)
    outbox.sql("UPDATE webhook_endpoints SET old_secret_until = now()")
    finish(outbox)
    deliver(outbox)

    during, after = receiver.requests
    for secret, request in ((old.secret, during), (new.secret, during), (new.secret, after)):
        assert Webhook(secret).verify(request.body, request.headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(old.secret).verify(after.body, after.headers)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (Answer(500, "token-marker"), "HTTP 500"),
        (Answer(307, headers={"Location": "/elsewhere"}), "HTTP 307"),
        (DROP, "No HTTP answer (ServerDisconnectedError)"),
    ],
)
def test_a_failure_is_retried_later_with_the_same_id_and_body(outbox, receiver, answer, reply):
    subscribe(outbox, f"{receiver.url}?token=token-marker")
    receiver.answer("request", answer, times=1)
    finish(outbox)

    deliver(outbox)
    deliver(outbox)
    failed = only_event(outbox)
    assert (failed["state"], failed["attempts"], failed["last_reply"]) == ("pending", 1, reply)
    assert endpoint_state(outbox) == "failing"
    end_backoff(outbox)
    deliver(outbox)

    first, second = receiver.requests
    assert (first.id, first.body, first.path) == (second.id, second.body, second.path)
    assert (only_event(outbox)["state"], endpoint_state(outbox)) == ("delivered", "active")


def test_an_endpoint_that_never_answers_or_is_not_there_fails_with_a_cause(outbox, receiver):
    subscribe(outbox, f"{receiver.url}?token=token-marker")
    receiver.answer("request", Hold())
    finish(outbox)
    deliver(outbox, webhook_timeout_seconds=0.1)
    assert only_event(outbox)["last_reply"] == "No answer within 0.1 s"

    receiver.stop()
    end_backoff(outbox)
    deliver(outbox)
    assert only_event(outbox)["last_reply"] == "Cannot connect: Connection refused"


def test_a_success_with_an_endless_body_is_a_success(outbox, receiver):
    subscribe(outbox, receiver.url)
    receiver.answer("request", ENDLESS_BODY)
    finish(outbox)
    deliver(outbox)
    assert only_event(outbox)["state"] == "delivered"


def test_waits_double_up_to_the_cap_and_an_event_fails_after_three_days(outbox, receiver):
    def fail(attempts, age):
        outbox.sql("UPDATE webhook_events SET attempts = %s, since = now() - %s::interval", attempts, age)
        end_backoff(outbox)
        deliver(outbox)
        return only_event(outbox)

    subscribe(outbox, receiver.url)
    receiver.answer("request", Answer(500))
    finish(outbox)

    assert 350 < fail(3, "1 hour")["due_in"] <= 800
    assert 1700 < fail(1500, "71 hours")["due_in"] <= 3600
    assert fail(80, "72 hours")["state"] == "failed"


def test_retry_after_pauses_the_whole_endpoint(outbox, receiver):
    subscribe(outbox, receiver.url)
    receiver.answer("request", Answer(429, headers={"Retry-After": "7200"}))
    finish(outbox)
    deliver(outbox)
    finish(outbox)
    deliver(outbox)
    assert len(receiver.requests) == 1
    assert outbox.count("jobs WHERE due_at > now() + interval '7000 s'") == 1


def test_410_disables_the_endpoint_until_it_is_enabled(outbox, receiver):
    endpoint = subscribe(outbox, receiver.url)
    receiver.answer("request", Answer(410), times=1)
    finish(outbox)
    deliver(outbox)
    finish(outbox)
    end_backoff(outbox)
    assert (endpoint_state(outbox), webhook_tickets(outbox)) == ("disabled", [])
    assert outbox.count("audit WHERE action = 'webhook.disable'") == 1

    outbox.database.run(webhook_endpoints.enable, endpoint.id)
    deliver(outbox)

    assert only_event(outbox)["state"] == "delivered"


def test_a_dead_endpoint_is_probed_and_its_backlog_fails_in_time_and_can_be_replayed(outbox, receiver):
    endpoint = subscribe(outbox, receiver.url)
    receiver.answer("request", Answer(500), times=CONNECTIONS)
    finish(outbox, count=250)
    deliver(outbox)
    assert len(receiver.requests) == CONNECTIONS
    outbox.sql("UPDATE webhook_events SET since = now() - interval '4 days'")
    assert prune(outbox) == {"stranded_events": 250}

    failed = WebhookFilter(endpoint_id=endpoint.id, state="failed")
    assert outbox.database.run(webhook_queue.replay, failed) == 250
    while outbox.count("webhook_events WHERE state = 'pending'"):
        deliver(outbox)

    assert (len(receiver.requests), len({request.id for request in receiver.requests})) == (250 + CONNECTIONS, 250)


def test_an_event_that_the_endpoint_chokes_on_does_not_hold_up_the_rest(outbox, receiver):
    subscribe(outbox, receiver.url)
    receiver.answer("request", Answer(500), to="odd@example.org")
    finish(outbox, to="odd@example.org")
    finish(outbox, count=30)
    deliver(outbox)
    assert (outbox.count("webhook_events WHERE state = 'delivered'"), endpoint_state(outbox)) == (30, "active")


def test_a_ticket_is_good_once_and_a_lapsed_one_is_replaced(outbox):
    subscribe(outbox)
    finish(outbox)
    [lost] = webhook_tickets(outbox)
    assert webhook_tickets(outbox) == []
    outbox.sql("UPDATE jobs SET lease_until = now()")
    [replacement] = webhook_tickets(outbox)

    assert start(outbox, lost) is None
    assert start(outbox, replacement) is not None
    assert start(outbox, replacement) is None


def test_a_holder_that_lost_its_lease_cannot_disable_the_endpoint_or_end_the_next_lease(outbox, receiver):
    subscribe(outbox, receiver.url)
    receiver.answer("request", Answer(410))
    finish(outbox)
    stale = start(outbox, *webhook_tickets(outbox))
    outbox.sql("UPDATE jobs SET lease_until = now()")
    current = start(outbox, *webhook_tickets(outbox))

    run_turn(outbox, stale)

    assert (endpoint_state(outbox), only_event(outbox)["attempts"]) == ("active", 0)
    assert outbox.database.run(jobs.renew, current, 15)


def test_failing_endpoints_get_only_their_share_of_the_threads(outbox):
    *_, healthy = [subscribe(outbox) for _ in range(6)]
    outbox.sql("UPDATE jobs SET failures = 1 WHERE endpoint_id <> %s", healthy.id)
    finish(outbox)

    leased = [start(outbox, ticket).endpoint_id for ticket in webhook_tickets(outbox, max_failing=2)]

    assert (len(leased), healthy.id in leased) == (3, True)
    assert webhook_tickets(outbox, max_failing=2) == []
