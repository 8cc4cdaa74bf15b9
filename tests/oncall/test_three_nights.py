"""Real processes, and only the commands that `status` and `explain` suggest."""

import shlex

from tests.support.relay import STORE_THEN_DROP, Relay
from tests.support.scripted import once_each
from tests.support.waiting import wait_until

GO = ("--reason", "cause removed", "--yes")


def follow(site, command, *more, **options):
    return site.cli(*shlex.split(command)[1:], *more, **options)


def test_a_wrong_smtp_password_is_named_and_its_mail_goes_without_a_replay(site):
    with Relay(tls="starttls", password="right") as relay:
        site.settings["providers"] = {"main": relay.settings(password="wrong")}
        receipts = site.send_many(200)
        worker = site.start_worker()
        wait_until(lambda: site.count("workers WHERE providers -> 'main' ->> 'trouble' IS NOT NULL"))

        status = site.cli("status", check=False)
        assert status.returncode == 2
        assert "Provider main is backing off: 535 5.7.8 Bad credentials" in status.stdout
        assert "535 5.7.8" in site.cli_json("explain", receipts[-1]["id"])["why"]
        doctor = follow(site, status.stdout.rpartition("Next: ")[2], check=False)
        assert "Check the credentials" in doctor.stdout

        worker.stop()
        site.start_worker(providers={"main": relay.settings()})
        site.wait_until_drained()

        assert relay.copies_by_id() == once_each(receipts)
        assert site.cli_json("status")["level"] == "ok"
        assert site.count("runs") == 0


def test_500_mails_that_a_relay_rejected_for_an_hour_are_replayed_with_one_command(site, relay):
    relay.script = lambda step: step.stage == "rcpt" and f"552 5.3.4 <{step.recipient}>: Too large for filter 7f3a"
    receipts = site.send_many(500)
    site.start_worker()
    wait_until(lambda: site.states().get("failed") == 500)
    site.sql("UPDATE outcomes SET changed_at = now() - random() * interval '55 minutes'")

    status = site.cli_json("status", check=False)
    [group] = status["failures"]
    assert (status["level"], group["count"]) == ("critical", 500)
    too_soon = follow(site, status["next_command"], check=False)
    assert "500  never sent" in too_soon.stdout
    assert "main may still be failing" in too_soon.stdout
    assert site.states() == {"failed": 500}

    relay.script = None
    site.wait_for_state(live := site.send(), "sent")
    replay = follow(site, status["next_command"], *GO, "--rate", "500")
    assert "Replayed 500 messages as run 1" in replay.stdout
    assert "warning" not in replay.stdout
    site.wait_until_drained()

    assert relay.copies_by_id() == once_each([*receipts, live])
    assert site.cli_json("status")["failures"] == []


def test_replies_lost_after_the_dot_cause_no_copy_that_nobody_chose(site, relay):
    site.update_account(if_unsure="hold")
    relay.answer("dot", STORE_THEN_DROP)
    site.start_worker()
    receipts = [site.send(to=f"{name}@example.org") for name in ("found", "unfound")]
    for receipt in receipts:
        site.wait_for_state(receipt, "held")
    relay.script = None
    found, unfound = receipts

    assert site.cli_json("status", check=False)["next_command"] == "outboxd list --state held"
    cautious = site.cli("replay", "--state", "held", *GO, check=False)
    assert cautious.returncode == 1
    assert "2  may duplicate: left out" in cautious.stdout

    mark_sent, _ = site.cli_json("explain", relay.copies_to("found@example.org")[0].message["Message-ID"])["next_steps"]
    follow(site, mark_sent["command"], *GO)
    site.cli("replay", "--state", "held", "--allow-duplicates", *GO)
    site.wait_for_state(unfound, "sent")

    assert site.states() == {"sent": 2}
    assert relay.copies_by_id() == {found["notification_id"]: 1, unfound["notification_id"]: 2}


def test_replies_lost_at_a_relay_that_dedupes_are_replayed_with_no_second_copy(site):
    with Relay(dedupe_seconds=86_400) as relay:
        relay.answer("dot", STORE_THEN_DROP)
        site.start_worker(providers={"main": relay.settings()}, retry_base_seconds=10**7, retry_cap_seconds=10**7)
        site.wait_for_state(receipt := site.send(), "retrying")
        relay.script = None

        replay = site.cli("replay", "--state", "retrying", *GO)

        assert "1  covered by the provider's dedupe until" in replay.stdout
        site.wait_for_state(receipt, "sent")
        assert (len(relay.copies), relay.deduped) == (1, 1)
