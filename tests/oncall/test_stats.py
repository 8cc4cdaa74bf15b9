"""`outboxd stats`, and the health rules on outcomes and webhooks."""

import shlex
from collections import Counter

import pytest

from outboxd.delivery.event_formats import updates
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.oncall import outcome_health, stats, status, webhook_health
from outboxd.oncall.stats import StatsQuery
from outboxd.services import ingest_event, maintenance
from outboxd.store import counts
from outboxd_api.admin.gauges import FleetGauges, OutcomeGauges
from tests.jobs.receiver import Receiver
from tests.jobs.steps import deliver, end_backoff, subscribe
from tests.support.outbox import POLICY

ADA = "ada@example.org"
BOUNCE = updates.bounced(ADA, "Permanent", "550 5.7.1 Blocked", permanent=True)
NONE = dict.fromkeys(counts.OUTCOMES, 0)


def report(night, message_ids, update=BOUNCE):
    rows = night.sql("SELECT notification_id::text FROM messages WHERE id = ANY(%s)", message_ids)
    events = [ProviderEvent(row["notification_id"], None, [update]) for row in rows]
    assert len(night.database.run(ingest_event.receive, "main", *events)) == len(message_ids)


def expire(night, count):
    message_ids = night.accept(count, expires_at="2100-01-01T00:00:00Z")
    night.sql("UPDATE messages SET expires_at = now() WHERE id = ANY(%s)", message_ids)
    night.sql("UPDATE outbox SET review_at = now() WHERE message_id = ANY(%s)", message_ids)
    night.database.run(maintenance.apply_deadlines, POLICY)


def merge(night):
    while night.database.run(counts.merge, 3):
        pass


def findings(night, rules=outcome_health):
    """Also checks that each command works, and that `status` and the metric say the same."""
    found = night.database.run(rules.problems)
    for finding in found:
        if finding.advice.command not in ("outboxd jobs", "outboxd doctor"):
            night.command(*shlex.split(finding.advice.command)[1:])
    shown = {problem.text.partition(" has waited ")[0] for problem in status.read(night.context).problems}
    assert {one.text.partition(" has waited ")[0] for one in found} <= shown  # The wait grows meanwhile.
    samples = next(one for one in FleetGauges(night.context).collect() if one.name == "outboxd_findings").samples
    raised = {
        tuple(one.labels.values()): one.value for one in samples if one.value and one.labels["rule"] in rules.RULES
    }
    assert raised == Counter((one.rule, one.level) for one in found)
    return [(one.level, one.text.partition(",")[0]) for one in found]


def test_stats_follow_every_change_and_outlive_the_messages(night):
    _, other = night.add_account("other")
    sent = night.mail("sent", 5)
    report(night, sent[:3], updates.delivered(ADA))
    report(night, sent[2:4])
    merge(night)
    report(night, sent[:1], updates.complained(ADA))
    night.sql("DELETE FROM suppressions")
    night.mail(["sent", "refused"], to=[ADA, "bob@example.org"], bearer=other)
    replayed = night.failed(3)[:2]
    night.act(ids=replayed)
    night.attempt("sent", provider="backup")
    expire(night, 1)
    night.retrying(2)
    night.accept(4)

    expected = [
        {"account": "acme", "provider": ""} | NONE | {"accepted": 7, "expired": 1},
        {"account": "acme", "provider": "backup"} | NONE | {"accepted": 2, "sent": 2},
        {"account": "acme", "provider": "main"}
        | NONE
        | {"accepted": 6, "sent": 5, "delivered": 1, "bounced": 2, "complained": 1, "failed": 1},
        {"account": "other", "provider": "main"} | NONE | {"accepted": 2, "sent": 1, "failed": 1},
    ]
    assert night.json("stats", "--by", "Provider, account")["rows"] == expected
    merge(night)
    night.sql("DELETE FROM outcomes WHERE state = 'sent'")
    assert night.json("stats", "--by", "provider", "--by", "account")["rows"] == expected
    assert night.json("stats", "--account", "other", "--provider", "main")["total"]["accepted"] == 2
    assert "2 (25.0%)" in night.command("stats", "--by", "day").out
    [gauge] = OutcomeGauges(night.context).collect()
    assert {tuple(one.labels.values()): one.value for one in gauge.samples}["main", "bounced"] == 2


def test_a_period_is_one_of_acceptance_in_whole_hours(night):
    night.mail("sent", 2)
    night.sql("UPDATE count_changes SET hour = '2001-02-03 04:00Z'")
    night.mail("sent", 1)

    def sent(**query):
        return stats.read(night.context, StatsQuery(**query)).total.sent

    assert (sent(), sent(since="2001-02-03T04:59"), sent(since="2001-02-03T05:00")) == (1, 3, 1)
    assert [sent(since="2001-01-01", until=f"2001-02-03T04:{minute}") for minute in ("00", "01")] == [0, 2]
    [old, _] = night.json("stats", "--since", "2001-01-01", "--by", "month")["rows"]
    assert (old["period"], old["sent"]) == ("2001-02-01T00:00:00Z", 2)
    for option, value, cause in [
        ("--by", "day,week", "one of hour"),
        ("--since", "yesterday", "an age such as"),
        ("--until", "2d", "must be after since"),
        ("--account", "nobody", "No account is named"),
        ("--provider", "nobody", "nobody"),
    ]:
        assert cause in night.command("stats", option, value, code=1).err


def test_bulk_mail_dilutes_neither_bounces_nor_expiry_and_ordinary_rates_are_no_problem(night):
    night.heartbeat()
    bulk = [message_id for _ in range(6) for message_id in night.mail("sent", 100)]
    report(night, bulk[::25])
    report(night, bulk[1:2], updates.complained(ADA))
    night.sql("DELETE FROM suppressions")
    merge(night)
    assert findings(night) == []

    expire(night, 40)
    night.mail("sent", 500)
    report(night, night.mail("sent", 30))
    night.mail("sent", 50, bearer=night.add_account("other")[1])

    assert findings(night) == [("critical", "40 of 40 expired unsent"), ("critical", "30 of 30 bounced")]
    assert status.read(night.context).level == "critical"

    night.mail("sent", 60)
    night.sql("UPDATE outcomes SET changed_at = now() - interval '61 minutes' WHERE state = 'expired'")
    assert findings(night) == [("warning", "30 of 90 bounced")]


def test_reports_that_come_after_much_newer_mail_show_in_the_totals(night):
    earlier = night.mail("sent", 100)
    night.mail("sent", 500)
    report(night, earlier[:70])
    report(night, earlier[90:], updates.complained(ADA))
    merge(night)
    assert sorted(findings(night)) == [("warning", "10 of 600 complained of spam"), ("warning", "70 of 600 bounced")]


def test_one_dead_address_among_many_recipients_is_not_a_bounced_mail(night):
    report(night, night.mail("sent", 20, to=[ADA, *(f"user{n}@example.org" for n in range(19))]))
    assert findings(night) == []


@pytest.mark.parametrize(("started", "level"), [(None, "critical"), ("1 hour", "critical"), ("1 second", "warning")])
def test_overdue_webhooks_are_critical_if_nothing_delivers_them(night, started, level):
    subscribe(night)
    night.mail("sent")
    assert findings(night, webhook_health) == []
    night.sql("UPDATE webhook_events SET due_at = now() - interval '1 hour', since = now() - interval '1 hour'")
    night.sql("UPDATE jobs SET started_at = now() - %s::interval, due_at = now() - interval '1 hour'", started)
    [(found, text)] = findings(night, webhook_health)
    assert (found, text.startswith("Webhooks for 1 endpoint are up to 1h overdue")) == (level, True)


def test_an_endpoint_that_keeps_failing_is_a_warning_until_it_takes_its_events(night):
    with Receiver() as receiver:
        receiver.answer("request", 500, times=5)
        subscribe(night, receiver.url)
        night.mail("sent")
        seen = []
        for _ in range(6):
            end_backoff(night)
            deliver(night)
            seen.append(findings(night, webhook_health))
    assert seen == [[], [], [], [], [("warning", "Webhook endpoint 1 of acme keeps failing")], []]
