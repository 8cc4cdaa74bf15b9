import shlex
from datetime import datetime

import pytest

from outboxd.delivery.breaker import BreakerKey, Trouble
from outboxd_cli.local.ports import HOST, free_port
from tests.oncall.night import REJECTED


def test_a_healthy_installation_exits_zero_and_shows_its_workers(night):
    night.heartbeat(), night.mail("sent", 3), night.failed(1)
    status = night.json("status")
    assert (status["level"], status["problems"]) == ("ok", [])
    assert (status["last_minute"]["accepted"], status["last_minute"]["sent"]) == (4, 3)
    assert {p["name"]: p["state"] for p in status["providers"]} == {"main": "healthy", "backup": "unused"}
    assert ["box:1", "1.2.3", "7", "10"] in [line.split()[:4] for line in night.command("status").out.splitlines()]


def test_a_worker_that_has_fallen_silent_is_no_worker(night):
    night.heartbeat()
    night.sql("UPDATE workers SET seen_at = now() - interval '1 minute'")
    status = night.json("status", code=2)
    assert (status["workers"], len(status["silent_workers"]), status["next_command"]) == ([], 1, "outboxd worker")


def test_old_due_mail_is_critical_but_mail_for_later_is_not(night):
    night.heartbeat(), night.retrying(2), night.accept(1)
    night.sql("UPDATE outbox SET due_at = now() - interval '10 minutes' WHERE status = 'ready'")
    backlog = night.json("status", code=2)["backlog"]
    assert (backlog["due"], backlog["later"], backlog["oldest_due_seconds"] // 60) == (1, 2, 10)
    night.command("status", "--max-age", "1h")


def test_old_mail_stays_late_while_a_worker_holds_it(night):
    night.heartbeat(), night.accept(1), night.claim(1)
    night.sql("UPDATE outbox SET due_at = now() - interval '10 minutes'")
    status = night.json("status", code=2)
    assert [problem["rule"] for problem in status["problems"]] == ["delay"]
    assert (status["backlog"]["sending"], status["backlog"]["delay_seconds"] // 60) == (1, 10)


def test_a_lapsed_lease_counts_as_due(night):
    night.accept(2), night.claim(1, lease_seconds=-1), night.claim(1)
    backlog = night.json("status", code=2)["backlog"]
    assert (backlog["due"], backlog["sending"], backlog["later"]) == (1, 1, 0)


def test_parked_and_paused_mail_is_backlog_and_is_explained(night):
    night.heartbeat()
    [parked, _] = night.accept(2)
    night.park(night.open_breaker(BreakerKey("main", 1, "desk@example.com"), "550 5.7.1 Sender not verified"))
    [paused] = night.accept(bearer=night.add_account("shop")[1])
    night.command("pause", "--account", "shop", "--reason", "abuse report")

    status = night.json("status", code=2)

    assert status["backlog"]["due"] == 3
    sender, account = (problem["text"] for problem in status["problems"])
    assert "desk@example.com of acme (2 messages parked): 550 5.7.1 Sender not verified" in sender
    assert account == "Account shop is paused (1 message waiting): abuse report"
    assert "parked, because main keeps refusing" in night.json("explain", parked)["why"]
    assert night.json("explain", paused)["next_steps"][0]["command"] == "outboxd resume --account shop"


def test_a_throttle_says_until_when_and_resume_lifts_it(night):
    night.heartbeat()
    night.open_breaker(BreakerKey("main"), "429 Too many requests", Trouble.THROTTLING, retry_after=86_400)
    status = night.json("status", code=1)
    main = status["providers"][1]
    assert (main["state"], main["why"]) == ("backing_off", "429 Too many requests")
    until, now = datetime.fromisoformat(main["throttled_until"]), datetime.fromisoformat(status["at"])
    assert 86_300 < (until - now).total_seconds() <= 86_400
    assert f"until {until:%Y-%m-%d %H:%M}" in status["problems"][0]["text"]

    assert night.json(*shlex.split(status["next_command"])[1:])["changed"]

    assert night.json("status")["level"] == "ok"


@pytest.mark.parametrize("cause", [REJECTED, '550 it\'s $(no) `way` "out"'])
def test_the_next_command_selects_exactly_the_largest_group(night, cause):
    night.heartbeat(), night.failed(12, cause), night.failed(3, f"{cause} too"), night.retrying(2)
    status = night.json("status", code=2)
    assert [(group["state"], group["count"]) for group in status["failures"]] == [
        ("failed", 12),
        ("failed", 3),
        ("retrying", 2),
    ]
    assert night.json(*shlex.split(status["next_command"])[1:], "--dry-run")["preview"]["count"] == 12


def test_the_usual_share_of_bounces_is_not_a_warning(night):
    night.heartbeat(), night.failed(10), night.mail("sent", 200)
    assert night.json("status")["failures"][0]["count"] == 10


def rules(status):
    return [(problem["rule"], problem["level"]) for problem in status["problems"]]


@pytest.mark.parametrize("result", ["refused", "deferred"])
def test_a_few_unsent_mails_in_a_row_are_critical_whatever_was_sent_before(night, result):
    night.heartbeat(), night.mail("sent", 500), night.mail(result, 3)
    status = night.json("status", code=2)
    assert (rules(status), REJECTED in status["problems"][0]["text"]) == ([("nothing_sent", "critical")], True)
    night.command(*shlex.split(status["next_command"])[1:], *["--dry-run"] * (result == "refused"))

    night.sql("UPDATE outbox SET status = 'waiting', due_at = now() + '30 min'")
    night.mail("sent")
    night.sql("UPDATE outbox SET status = 'ready', due_at = now()")
    night.attempt("deferred")  # Retries of older mail say nothing new.
    assert rules(night.json("status")) == []


def test_an_earlier_bulk_send_does_not_dilute_failures(night):
    night.heartbeat(), night.mail("sent", 500), night.failed(10), night.mail("sent")
    assert rules(night.json("status", code=1)) == [("failures", "warning")]


def test_a_hanging_provider_is_critical_only_while_nothing_gets_through(night):
    night.heartbeat(), night.accept(), night.claim()
    night.open_breaker(BreakerKey("main", 1, "desk@example.com"), "no answer for 10 s", Trouble.STALLED)
    assert rules(night.json("status", code=2)) == [("sender", "critical")]
    night.mail("sent", bearer=night.add_account("other")[1])
    assert rules(night.json("status", code=1)) == [("sender", "warning")]


@pytest.mark.parametrize(
    ("priority", "at_the_limit", "code"), [("low", True, 0), ("low", False, 2), ("normal", True, 2)]
)
def test_only_low_mail_that_moves_at_a_rate_limit_may_be_old(night, priority, at_the_limit, code):
    night.heartbeat(rate_per_second=2), night.accept(200, priority=priority)
    night.sql("UPDATE outbox SET due_at = now() - interval '20 minutes'")
    night.sql("UPDATE providers SET next_slot = now() + %s * interval '1 minute'", 1 if at_the_limit else -1)

    shown = night.command("status", code=code).out

    assert f"oldest: {priority} 20m" in shown
    assert ("main's rate_per_second of 2. What is due will take about 1m 40s" in shown) == at_the_limit
    assert ("add workers" in shown) != at_the_limit


def test_a_database_that_is_away_is_critical(night, monkeypatch):
    monkeypatch.setenv("OUTBOXD_DATABASE_URL", f"postgresql://{HOST}:{free_port()}/none")
    assert night.json("status", code=2)["next_command"] == "outboxd doctor"


def test_watching_reports_each_change(night):
    watcher = night.spawn("status", "--watch", "--json")
    watcher.wait_for(lambda: '"level":"critical"' in watcher.output)
    night.heartbeat()
    watcher.wait_for(lambda: '"level":"ok"' in watcher.output)
