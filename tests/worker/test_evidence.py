"""With no backup, a mail fails only when there is evidence that the fault is its own."""

import time

import pytest

from tests.support.waiting import wait_until


def refuse(relay, stage, reply, when=lambda step: True):
    relay.script = lambda step: reply if step.stage == stage and when(step) else None


@pytest.mark.parametrize("reply", ["550 Too many requests. You can only make 20 per second.", "550 Zu viele Anfragen"])
def test_a_rate_limit_said_with_550_fails_nothing_and_slows_us_down(site, relay, reply):
    def over_the_limit(_):
        return sum(copy.arrived_at > time.time() - 0.5 for copy in relay.copies) >= 10

    refuse(relay, "dot", reply, over_the_limit)
    site.send_many(60)
    site.start_worker(failover_seconds=3, retry_base_seconds=1, retry_cap_seconds=2)

    site.wait_until_drained()

    assert (site.states(), len(relay.copies)) == ({"sent": 60}, 60)
    assert site.count("attempts") < 4 * 60


@pytest.mark.parametrize("count", [3, 200])
def test_a_limit_in_unknown_words_fails_nothing_and_needs_no_replay(site, relay, count):
    refuse(relay, "dot", "554 5.7.0 Plafond atteint")
    site.start_worker(failover_seconds=1)
    site.send_many(count)
    wait_until(lambda: site.count("breakers WHERE (state ->> 'failed_probes')::int >= 3"))

    relay.script = None

    site.wait_until_drained()
    assert (site.states(), len(relay.copies)) == ({"sent": count}, count)


@pytest.mark.parametrize("spam", [2, 30])
def test_spam_delays_no_good_mail_and_fails_once_other_mail_has_passed(site, relay, spam):
    refuse(relay, "dot", "554 5.7.1 Spam", lambda step: b"pills" in step.raw)
    site.start_worker(failover_seconds=1)
    site.send_many(spam, text="pills")
    wait_until(lambda: site.count("breakers WHERE (state ->> 'failed_probes')::int >= 1"))
    assert "failed" not in site.states()

    def good_mail_passes_and_the_spam_has_failed():
        assert len(site.wait_for_state(site.send(), "sent")["attempts"]) == 1
        return site.states().get("failed") == spam

    wait_until(good_mail_passes_and_the_spam_has_failed)


@pytest.mark.parametrize("reply", ["554 5.7.1 Relay access denied", "550 Weiterleitung verboten"])
def test_mail_that_the_relay_takes_for_its_own_domain_fails_none_of_the_rest(site, relay, reply):
    refuse(relay, "rcpt", reply, lambda step: step.recipient != "root@relay.example.com")
    site.send_many(300)
    site.start_worker(failover_seconds=1)

    def local_mail_passes_and_the_rest_is_refused_many_times():
        site.wait_for_state(site.send(to="root@relay.example.com"), "sent")
        return site.count("attempts WHERE result = 'refused'") > 5 * 300

    wait_until(lambda: site.count("outbox WHERE status = 'parked'") == 300)
    wait_until(local_mail_passes_and_the_rest_is_refused_many_times)

    relay.script = None

    site.wait_until_drained()
    assert list(site.states()) == ["sent"]


def test_a_relay_that_knows_no_address_leaves_none_suppressed(site, relay):
    refuse(relay, "rcpt", "550 5.1.1 User unknown")
    site.send_many(500)
    site.start_worker(failover_seconds=1)
    wait_until(lambda: site.count("breakers WHERE (state ->> 'failed_probes')::int >= 2"))
    failed = site.states().get("failed", 0)
    assert (site.count("suppressions"), failed < 10) == (0, True)

    refuse(relay, "rcpt", "550 5.1.1 User unknown", lambda step: step.recipient == "user499@example.org")

    site.wait_until_drained()
    assert site.states() == {"failed": failed + 1, "sent": 499 - failed}
    assert site.sql("SELECT address FROM suppressions") == [{"address": "user499@example.org"}]


def test_a_refused_sender_fails_none_of_its_backlog_and_stops_nobody_else(site, relay):
    _, broken = site.add_account("broken", sender="new@example.net")
    refuse(relay, "dot", "554 5.7.1 Not verified", lambda step: step.sender == "new@example.net")
    site.send_many(1000, bearer=broken)
    site.start_worker(failover_seconds=1)
    wait_until(lambda: site.count("outbox WHERE status = 'parked'") == 1000)
    site.wait_for_state(site.send(), "sent")

    relay.script = None

    site.wait_until_drained()
    assert (site.states(), len(relay.copies)) == ({"sent": 1001}, 1001)
