"""Jobs in real processes, on real Dramatiq workers and real Redis."""

import pytest
import redis
from standardwebhooks import Webhook

from outboxd.oncall import webhook_health
from outboxd_worker.jobs.actors import Actors
from tests.jobs.receiver import Receiver
from tests.jobs.steps import deliver, end_backoff, finish, subscribe, webhook_tickets
from tests.support.relay import ca_file
from tests.support.scripted import Hold
from tests.support.waiting import wait_until

TICKETS = "outboxd:jobs.msgs"


@pytest.fixture
def broker(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


def start_jobs(outbox, **settings):
    process = outbox.spawn("jobs", **settings)
    process.wait_for(lambda: process.events("jobs.started"))
    return process


def wait_until_delivered(outbox, count):
    wait_until(lambda: outbox.count("webhook_events WHERE state = 'delivered'") == count)


def test_a_worker_delivers_webhooks_and_a_hung_endpoint_delays_no_mail_no_other_endpoint_and_no_drain(
    outbox, redis_url, relay, receiver
):
    with Receiver() as hung:
        hung.answer("request", hold := Hold())
        subscribe(outbox, f"{hung.url}?token=url-marker")
        secret = subscribe(outbox, receiver.url).secret
        slow = {"webhook_timeout_seconds": 600, "drain_seconds": 600}
        worker = outbox.start_worker(redis_url=redis_url, providers={"main": relay.settings()}, **slow)
        outbox.accept()
        wait_until(hold.reached.is_set)

        outbox.accept(20)

        wait_until_delivered(outbox, 21)
        assert worker.stop() == 0
    assert len(relay.copies) == len({request.id for request in receiver.requests}) == len(receiver.requests) == 21
    assert all(Webhook(secret).verify(request.body, request.headers) for request in receiver.requests)
    assert outbox.count("webhook_events WHERE state = 'pending'") == 21
    assert outbox.count("jobs WHERE lease_token IS NOT NULL AND endpoint_id = 1") == 0
    assert not any(text in worker.output for text in (secret, "marker", "ada@"))


def test_a_flushall_that_wipes_the_ticket_loses_nothing(outbox, redis_url, broker, receiver):
    subscribe(outbox, receiver.url)
    finish(outbox, count=5)
    Actors(redis_url, ["webhooks"], print).send(webhook_tickets(outbox))
    assert broker.hlen(TICKETS) == 1
    broker.flushall()
    outbox.sql("UPDATE jobs SET lease_until = now() + interval '2 s' WHERE lease_until IS NOT NULL")
    start_jobs(outbox, redis_url=redis_url)
    wait_until_delivered(outbox, 5)

    receiver.answer("request", hold := Hold())
    finish(outbox, count=5)
    wait_until(lambda: hold.count == 5)
    broker.flushall()
    hold.release()
    finish(outbox, count=5)

    wait_until_delivered(outbox, 15)
    assert len(receiver.requests) == 15


def test_https_needs_a_certificate_that_is_trusted(outbox, monkeypatch):
    with Receiver(tls=True) as private:
        subscribe(outbox, private.url)
        finish(outbox)
        deliver(outbox)
        assert outbox.count("webhook_events WHERE last_reply LIKE 'The certificate is not trusted%'") == 1

        monkeypatch.setenv("SSL_CERT_FILE", ca_file())
        end_backoff(outbox)
        jobs = start_jobs(outbox)

        wait_until_delivered(outbox, 1)
        assert jobs.stop() == 0


def test_copies_of_a_ticket_deliver_once(outbox, redis_url, broker, receiver):
    subscribe(outbox, receiver.url)
    receiver.answer("request", hold := Hold())
    finish(outbox)
    tickets = webhook_tickets(outbox)
    outbox.sql("UPDATE jobs SET lease_until = now() + interval '1 hour' WHERE lease_until IS NOT NULL")
    Actors(redis_url, ["webhooks"], print).send(tickets * 10)

    start_jobs(outbox, redis_url=redis_url)

    wait_until(lambda: hold.reached.is_set() and broker.hlen(TICKETS) == 1)
    hold.release()
    wait_until_delivered(outbox, 1)
    assert len(receiver.requests) == 1


def test_a_lease_is_renewed_through_a_slow_delivery_and_a_killed_holders_event_comes_again_under_its_id(
    outbox, redis_url, relay, receiver
):
    def lease():
        return outbox.sql("SELECT lease_token, lease_until, now() FROM jobs WHERE kind = 'webhooks'")[0]

    subscribe(outbox, receiver.url)
    receiver.answer("request", hold := Hold(), times=1)
    finish(outbox)
    settings = {"redis_url": redis_url, "lease_seconds": 4, "webhook_timeout_seconds": 600}
    victim = outbox.start_worker(providers={"main": relay.settings()}, **settings)
    wait_until(hold.reached.is_set)
    first = lease()
    start_jobs(outbox, **settings)
    wait_until(lambda: lease()["now"] > first["lease_until"])
    assert (lease()["lease_token"], len(receiver.requests)) == (first["lease_token"], 1)

    victim.kill()

    wait_until_delivered(outbox, 1)
    cut_off, repeat = receiver.requests
    assert (cut_off.id, cut_off.body) == (repeat.id, repeat.body)


def redis_findings(outbox):
    return [one.text for one in outbox.database.run(webhook_health.problems) if one.rule == "redis_bypassed"]


def test_while_redis_is_full_down_or_never_delivers_jobs_run_locally_and_say_so(outbox, redis_server, broker, receiver):
    def send_one():
        finish(outbox)
        wait_until_delivered(outbox, outbox.count("messages"))
        return redis_findings(outbox)

    subscribe(outbox, receiver.url)
    broker.config_set("maxmemory", 1)
    jobs = start_jobs(outbox, redis_url=redis_server.url, lease_seconds=3)
    assert "OutOfMemoryError" in send_one()[0]

    broker.config_set("maxmemory", 0)
    broker.execute_command("ACL", "SETUSER", "default", "-lpop")  # Dramatiq can enqueue, but not fetch.
    assert "no process received it" in send_one()[0]

    redis_server.stop()
    assert "ConnectionError" in send_one()[0]
    assert [len(jobs.events(name)) for name in ("jobs.redis_bypassed", "library.warning")] == [1, 0]

    redis_server.start()
    wait_until(lambda: not send_one())
    assert jobs.events("jobs.redis_restored")
    assert len(receiver.requests) == outbox.count("messages")


def test_with_no_redis_at_all_webhooks_and_retention_still_happen_unless_left_out(outbox, relay, receiver):
    subscribe(outbox, receiver.url)
    outbox.accept()
    settings = {"providers": {"main": relay.settings()}, "content_seconds": 0.001, "prune_every_seconds": 0.001}
    mail_only = outbox.start_worker("--no-jobs", **settings)
    outbox.wait_until_drained()
    assert (mail_only.stop(), mail_only.events("jobs.started"), outbox.count("contents")) == (0, [], 1)

    outbox.start_worker(**settings)

    wait_until_delivered(outbox, 1)
    wait_until(lambda: outbox.count("contents") == 0)
    outbox.accept()
    wait_until(lambda: outbox.count("messages WHERE erased_at IS NOT NULL") == 2)
    wait_until(lambda: outbox.sql("SELECT sum(sent) FROM hourly_counts") == [{"sum": 2}])


def test_a_job_that_fails_backs_off_and_a_dispatcher_that_dies_ends_the_worker(outbox, relay):
    outbox.sql("ALTER TABLE meters RENAME TO mislaid")
    worker = outbox.start_worker(providers={"main": relay.settings()})
    worker.wait_for(lambda: worker.events("job.failed") and outbox.count("jobs WHERE failures > 0"))

    outbox.sql("DROP TABLE jobs")

    assert worker.popen.wait() == 1
    assert [len(worker.events(name)) for name in ("worker.stopped", "loop.died")] == [1, 1]
