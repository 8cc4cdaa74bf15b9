"""With a healthy backup, mail gets through whatever the first provider does. Retries are too slow to help here."""

import shlex

import pytest

from tests.support import sick
from tests.support.relay import STORE_THEN_DROP, Hold, Relay
from tests.support.resend import Resend, error
from tests.support.scripted import once_each
from tests.support.waiting import wait_until

NO_RETRIES = {"retry_base_seconds": 10**7, "retry_cap_seconds": 10**7}
GO = ("--reason", "test", "--yes")


def start_worker(site, main, backup, failover_seconds=1, **timeouts):
    providers = {"main": main.settings(**timeouts), "backup": backup.settings(order=2)}
    return site.start_worker("--no-jobs", providers=providers, failover_seconds=failover_seconds, **NO_RETRIES)


@pytest.mark.parametrize("how", sick.BEFORE_ANY_COPY)
def test_a_burst_and_a_trickle_all_go_by_the_backup(site, relay, backup, how):
    sick.sicken(relay, how)
    start_worker(site, relay, backup, **sick.NO_TIMEOUTS)
    trickle = []
    for priority in ("normal", "high", "normal"):
        trickle.append(site.send(to=f"{len(trickle)}@example.org", priority=priority))
        if how != "452 to RCPT":  # One such reply may be about its recipient alone, so it moves no mail.
            site.wait_for_state(trickle[-1], "sent")
    site.wait_until_drained()
    site.cli("resume", "main")

    burst = site.send_many(200)

    site.wait_until_drained()
    assert (site.states(), backup.copies_by_id()) == ({"sent": 203}, once_each(trickle + burst))


def test_mail_returns_to_the_first_provider_once_a_probe_passes(site, relay, backup):
    sick.sicken(relay, "closed after the dot")
    start_worker(site, relay, backup)
    site.send_many(20)
    site.wait_until_drained()
    relay.script = None

    wait_until(lambda: site.wait_for_state(site.send(), "sent")["provider"] == "main")

    before = len(backup.copies)
    site.send_many(50)
    site.wait_until_drained()
    assert len(backup.copies) == before


def test_one_accounts_trouble_moves_no_other_account(site, relay, backup):
    _, broken = site.add_account("broken", sender="new@example.net")
    relay.script = lambda step: step.stage == "mail" and step.sender == "new@example.net" and "550 Nein"
    start_worker(site, relay, backup)
    moved = site.send_many(50, bearer=broken)
    site.wait_until_drained()

    stayed = site.send_many(50)

    site.wait_until_drained()
    assert (relay.copies_by_id(), backup.copies_by_id()) == (once_each(stayed), once_each(moved))


@pytest.mark.parametrize("paused", [False, True])
def test_when_it_hangs_after_the_dot_only_the_mail_on_the_wire_waits(site, relay, backup, paused):
    relay.answer("dot", hold := Hold())
    receipts = site.send_many(200)
    start_worker(site, relay, backup, failover_seconds=1000 if paused else 1)
    wait_until(lambda: hold.count == 10)
    if paused:
        site.cli("pause", "main", "--reason", "it hangs")

    wait_until(lambda: len(backup.copies) == 190)

    hold.release()
    site.wait_until_drained()
    assert relay.copies_by_id() + backup.copies_by_id() == once_each(receipts)


def test_when_it_loses_every_reply_it_gets_few_copies(site, relay, backup):
    sick.sicken(relay, "loses every reply")
    receipts = site.send_many(200)
    start_worker(site, relay, backup, failover_seconds=10)

    site.wait_until_drained()

    assert len(relay.copies) <= 30
    assert backup.copies_by_id() == once_each(receipts)


def test_when_resend_answers_503_only_the_first_few_are_pinned_and_a_replay_moves_them(site, backup):
    with Resend() as resend:
        resend.answer("request", error(503, "service_unavailable"))
        receipts = site.send_many(405)
        start_worker(site, resend, backup, failover_seconds=10)
        wait_until(lambda: site.count("outbox") == site.count("outbox WHERE pinned_to = 'main'"))
        assert 0 < site.count("outbox") <= 30

        def replay_what_waits():  # One that is probing at this moment is left for the next try.
            site.cli("replay", "--waits-for", "main", "--via", "backup", "--allow-duplicates", *GO, check=False)
            return not site.count("outbox WHERE pinned_to = 'main'")

        assert site.cli("replay", "--waits-for", "main", "--via", "backup", *GO, check=False).returncode == 1
        wait_until(replay_what_waits)
        site.wait_until_drained()

    assert backup.copies_by_id() == once_each(receipts)


@pytest.mark.parametrize("successor", ["main", "renamed"])
def test_mail_pinned_to_a_provider_that_has_changed_is_not_sent_and_can_be_moved(site, relay, successor):
    with Relay(dedupe_seconds=3600) as deduping:
        deduping.answer("dot", STORE_THEN_DROP)
        worker = site.start_worker(providers={"main": deduping.settings()}, **NO_RETRIES)
        site.wait_for_state(pinned := site.send(if_unsure="hold"), "retrying")
        worker.stop()
    site.sql("UPDATE outbox SET due_at = now()")
    site.start_worker(providers={successor: relay.settings()})
    site.wait_for_state(other := site.send(), "sent")
    wait_until(lambda: site.count("outbox WHERE status = 'ready'"))

    status = site.cli_json("status", check=False)

    assert relay.copies_by_id() == once_each([other])
    assert (status["level"], "to which it is pinned" in status["problems"][0]["text"]) == ("critical", True)
    assert f"--via {successor}" in site.cli_json("explain", pinned["id"])["next_steps"][0]["command"]
    site.cli(*shlex.split(status["next_command"])[1:], *GO)
    assert site.wait_for_state(pinned, "sent")["recipients"][0]["in_doubt"]
