"""A provider's trouble costs messages nothing."""

from tests.support.relay import Hold, Relay
from tests.support.resend import Resend, error
from tests.support.waiting import wait_until


def test_a_wrong_password_outlasts_every_retry_budget_and_mail_resumes_by_itself(site, relay):
    relay.password = "right"
    providers = {"main": relay.settings()}
    relay.password = "changed"
    site.send_many(200)
    site.start_worker(providers=providers, give_up_seconds=0.1, failover_seconds=2)

    wait_until(lambda: relay.logins >= 13)
    assert site.count("attempts") <= 10
    assert site.count("outbox WHERE deferrals = 0 AND unknowns = 0") == 200
    assert "535" in site.sql("SELECT providers FROM workers")[0]["providers"]["main"]["trouble"]
    relay.password = "right"

    site.wait_until_drained()
    assert (site.states(), len(relay.copies)) == ({"sent": 200}, 200)


def test_mail_fails_over_in_order_and_returns_when_the_first_is_back(site, relay):
    with Relay() as second, Relay() as third:
        relay.stop()
        site.start_worker(
            providers={"c": third.settings(order=3), "b": second.settings(order=2), "a": relay.settings()}
        )
        site.send_many(50)
        site.wait_until_drained()
        assert (len(second.copies), third.connections) == (50, 0)

        relay.start()
        wait_until(lambda: site.wait_for_state(site.send(), "sent")["provider"] == "a")
        sent_by_second = len(second.copies)
        site.send_many(50)
        site.wait_until_drained()
        assert len(second.copies) == sent_by_second


def test_throttling_stops_every_worker_until_retry_after_or_resume(site):
    with Resend() as resend:
        resend.answer("request", error(429, "rate_limit_exceeded", retry_after="3600"), times=1)
        for _ in range(2):
            site.start_worker(providers={"main": resend.settings()})
        site.send()
        wait_until(lambda: site.count("breakers WHERE active"))

        site.send_many(20)
        site.wait_for_state(site.send(expires_in=1.5), "expired")
        assert resend.copies == []

        site.cli("resume", "main")
        site.wait_until_drained()
        assert len(resend.copies) == 21


def test_a_relay_that_allows_few_connections_is_used_through_those(site, relay):
    relay.script = lambda step: step.stage == "connect" and relay.connections > 2 and "421 Too many connections"
    site.send_many(500)
    site.start_worker()
    site.wait_until_drained()
    for _ in range(3):
        site.wait_for_state(site.send(), "sent")
    assert (site.states(), site.count("attempts")) == ({"sent": 503}, 503)


def test_one_mail_that_makes_the_relay_hang_up_stops_no_other(site, relay):
    relay.answer("rcpt", "421 4.3.0 Internal error", to="cursed@example.org")
    site.send(to="cursed@example.org")
    site.send_many(50)
    site.start_worker(providers={"main": relay.settings(connections=1)})
    wait_until(lambda: len(relay.copies) == 50)
    assert site.count("attempts WHERE result <> 'sent'") >= 1


def test_workers_without_redis_never_send_faster_than_the_rate_between_them(site, relay):
    site.send_many(100, to=["a@example.org", "b@example.org", "c@example.org"])
    for _ in range(3):
        site.start_worker(providers={"main": relay.settings(rate_per_second=60)}, redis_url=None, wait=False)
    site.wait_until_drained()

    [first] = site.sql("SELECT min(claimed_at) AS claimed_at FROM attempts")
    began = first["claimed_at"].timestamp()
    arrivals = sorted(copy.arrived_at for copy in relay.copies)
    assert len(arrivals) == 100
    assert [n for n, arrival in enumerate(arrivals) if arrival - began < 3 * n / 60 - 0.05] == []


def test_another_accounts_mail_and_high_mail_pass_a_backlog(site, relay):
    _, other = site.add_account("other")
    site.send_many(3000)
    relay.answer("dot", hold := Hold())
    site.start_worker()
    wait_until(lambda: hold.count == 10)
    passing = [site.send(bearer=other), site.send(priority="high")]
    hold.release()

    site.wait_until_drained()
    order = [copy.notification_id for copy in relay.copies]
    assert all(order.index(receipt["notification_id"]) < 200 for receipt in passing)


def test_a_due_retry_does_not_wait_for_a_backlog_of_new_mail_to_end(site, relay):
    retry = site.send()
    site.sql("UPDATE outbox SET failed_at = now()")
    site.send_many(1000)
    site.start_worker(providers={"main": relay.settings(connections=1, rate_per_second=200)})

    site.wait_for_state(retry, "sent")
    assert [copy.notification_id for copy in relay.copies].index(retry["notification_id"]) < 500


def test_an_account_whose_mail_hangs_leaves_a_connection_for_the_others(site, relay):
    _, other = site.add_account("other")
    relay.answer("data", hold := Hold(), to="slow@example.org")
    site.start_worker()
    site.wait_for_state(site.send(bearer=other), "sent", bearer=other)
    site.send(bearer=other)
    site.send_many(500, to="slow@example.org")
    wait_until(lambda: hold.count >= 9)

    for _ in range(3):
        site.wait_for_state(site.send(bearer=other), "sent", bearer=other)


def test_mail_that_is_pipelined_behind_one_that_hangs_goes_on_another_connection(site, relay):
    relay.answer("dot", hold := Hold(), times=1)
    first = site.send_many(40)
    worker = site.start_worker(failover_seconds=1, providers={"main": relay.settings(connections=2)})

    def all_but_one_have_arrived_while_other_mail_flows():
        site.send()
        return len({one["notification_id"] for one in first} - set(relay.copies_by_id())) == 1

    wait_until(all_but_one_have_arrived_while_other_mail_flows)
    hold.release()
    site.wait_until_drained()
    assert (set(relay.copies_by_id().values()), worker.stop()) == ({1}, 0)
