from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

from outboxd.errors import InvalidFields, PreviewNotFound
from outboxd.store import suppressions
from outboxd.store.bulk import runs
from outboxd.store.queue.claims import Partition
from tests.oncall.night import refusals

TOMORROW = (datetime.now(UTC) + timedelta(days=1)).isoformat()


def test_the_preview_counts_by_risk_and_changes_nothing(night):
    night.failed(3), night.held(2), night.covered(1)
    before = night.sql("SELECT * FROM outcomes ORDER BY 1")

    preview = night.plan(account="acme").preview

    assert preview.risks == {"never_sent": 3, "covered": 1, "may_duplicate": 2}
    assert (preview.count, preview.withheld) == (4, 2)
    assert timedelta(hours=22) < preview.covered_until - preview.as_of < timedelta(hours=23)
    assert night.sql("SELECT * FROM outcomes ORDER BY 1") == before


def test_what_may_duplicate_goes_only_when_allowed(night):
    [held] = night.held()
    assert night.act(state=["held"]).changed == {}
    assert night.state(held) == "held"
    assert night.act(state=["held"], allow_duplicates=True).changed == {"may_duplicate": 1}
    assert night.state(held) == "queued"


def test_doubt_outlives_a_later_refusal_and_a_cancel(night):
    night.covered(1, seconds=0.001, if_unsure="resend")
    night.sql("UPDATE outbox SET status = 'ready', due_at = now()")
    night.attempt("refused")
    night.act("cancel", ids=night.held())
    assert night.plan(state=["failed", "cancelled"]).preview.risks["may_duplicate"] == 2


def test_a_replay_keeps_identity_and_history_and_covers_only_those_still_owed(night):
    [partial] = night.mail(["sent", "refused"], to=["got@example.org", "owed@example.org"], priority="high")
    notification_id = night.view(partial).notification_id

    night.act(ids=[partial], reason="mailbox made")
    [fresh] = night.accept()

    first, second = (claimed.delivery for claimed in night.claim(1) + night.claim(1))
    assert (first.message_id, second.message_id) == (fresh, partial)
    assert (second.notification_id, second.envelope().addresses) == (notification_id, ["owed@example.org"])
    assert (len(night.view(partial).attempts), second.recipients[1].cause) == (1, None)
    entry = night.sql("SELECT * FROM audit WHERE message_id = %s AND action = 'replay'", partial)[0]
    assert (entry["actor"], entry["reason"]) == ("ada", "mailbox made")


def test_a_waiting_retry_becomes_due_with_a_fresh_budget(night):
    night.retrying()
    night.act(state=["retrying"])
    [claimed] = night.claim()
    assert (claimed.delivery.deferrals, claimed.delivery.first_deferred_at) == (0, None)


def test_covered_mail_goes_back_to_the_same_provider_under_the_same_key(night):
    [covered] = night.covered()
    night.act("cancel", ids=[covered])
    assert night.act(ids=[covered]).changed == {"covered": 1}
    assert night.claim(provider="backup") == []
    [claimed] = night.claim(partition=Partition("main"), dedupe_seconds=86_400)
    assert claimed.delivery.envelope().dedupe_key == claimed.delivery.notification_id


def test_a_slot_past_the_dedupe_window_is_not_covered(night):
    night.covered(3, seconds=1000)
    plan = night.plan(state=["retrying"], rate=1 / 600)
    assert plan.preview.risks == {"never_sent": 0, "covered": 2, "may_duplicate": 1}
    assert night.run(plan).changed == {"covered": 2}


def test_a_preview_judges_grouped_mail_as_the_rule_judges_each(night):
    pair = ["a@example.org", "b@example.org"]
    night.covered(2), night.covered(2, to=pair), night.covered(seconds=0.001, if_unsure="resend"), night.held(to=pair)
    for results in (["sent", "unknown"], ["unknown", "refused"], ["unknown", "deferred"]):
        night.postpone(night.mail(results, dedupe_seconds=86_400, to=pair))
    night.sql(
        "UPDATE outcomes SET recipients = jsonb_set(recipients, '{0,state}', '\"sent\"') WHERE message_id = ANY(%s)",
        night.covered(to=pair),
    )
    judged = [night.json("explain", str(row["id"])) for row in night.sql("SELECT id FROM messages")]

    preview = night.plan(account="acme").preview

    assert (
        +Counter(preview.risks) == Counter(one["replay_risk"] for one in judged) == {"covered": 4, "may_duplicate": 6}
    )
    assert preview.covered_until == min(
        datetime.fromisoformat(one["covered_until"]) for one in judged if one["covered_until"]
    )


def test_an_allowed_duplicate_is_not_held_again_for_a_window_that_has_passed(night):
    night.covered(2, seconds=100)
    night.act(state=["retrying"], rate=1 / 600, allow_duplicates=True)
    assert [row["pinned_to"] for row in night.sql("SELECT pinned_to FROM outbox ORDER BY due_at")] == ["main", ""]


def every_kind_of_mail(night):
    night.mail("sent", 2), night.failed(2), night.held(2), night.covered(2), night.retrying(2)
    night.mail(["sent", "unknown"], 2, to=["a@example.org", "b@example.org"], if_unsure="hold")
    night.act("cancel", ids=night.retrying(2))
    for change in ("erased_at = now()", "expires_at = now()"):
        night.sql(f"UPDATE messages SET {change} WHERE id = ANY(%s)", night.failed(2))
    night.sql("UPDATE outcomes SET cancelled_by = 'sender' WHERE message_id = ANY(%s)", night.failed(2))
    night.accept(2), night.claim(), night.accept(2), night.accept(2, send_at=TOMORROW)


def test_what_cannot_be_replayed_is_refused_with_its_reason(night):
    every_kind_of_mail(night)
    assert refusals(night.plan(account="acme")) == {
        "it was sent": 2,
        "it is being sent now": 2,
        "it has expired": 2,
        "its content was erased": 2,
        "its sender cancelled it": 2,
        "it is due already": 2,
        "its sender scheduled it for later; name it by ID to send it now": 2,
    }


@pytest.mark.parametrize("action", ["replay", "cancel", "resolve"])
def test_a_preview_of_all_agrees_with_a_preview_of_each_and_with_the_run(night, action):
    every_kind_of_mail(night)
    night.sql("UPDATE outbox SET started = false")  # Or a cancel would wait for those attempts.
    terms = {"finding": "sent" if action == "resolve" else None, "allow_duplicates": True}
    rows = night.sql("SELECT key FROM messages")
    night.sql("UPDATE messages SET metadata = jsonb_build_object('key', key)")
    singly = [night.plan(action, metadata=[f"key={row['key']}"], **terms) for row in rows]

    whole = night.plan(action, account="acme", **terms)

    assert sum((Counter(refusals(plan)) for plan in singly), Counter()) == refusals(whole)
    assert sum((Counter(plan.preview.risks) for plan in singly), Counter()) == +Counter(whole.preview.risks)
    run = night.run(whole)
    assert (run.changed, run.passed_over) == (+Counter(whole.preview.risks), {})


def test_risk_is_judged_again_under_the_lock_and_the_difference_is_reported(night):
    message_ids = night.retrying(3, if_unsure="hold")
    plan = night.plan(state=["retrying"])
    night.sql("UPDATE outbox SET status = 'ready' WHERE message_id = ANY(%s)", message_ids[:2])
    night.attempt("unknown", most=1), night.claim()

    run = night.run(plan)

    assert run.changed == {"never_sent": 1}
    assert run.passed_over == {"it is being sent now": 1, "it may duplicate, and duplicates were not allowed": 1}


def test_mail_that_fails_after_a_preview_is_not_swept_in(night):
    night.failed(2)
    plan = night.plan(state=["failed"])
    night.failed(5)
    assert (night.run(plan).changed_count, night.states()) == (2, {"queued": 2, "failed": 5})


def test_a_routine_retry_after_the_preview_does_not_save_mail_from_a_cancel(night):
    night.retrying(3)
    plan = night.plan("cancel", state=["retrying"])
    night.sql("UPDATE outbox SET status = 'ready'"), night.attempt("deferred")
    assert night.run(plan).changed_count == 3


def test_a_confirmation_may_allow_the_duplicates_that_its_preview_withheld(night):
    night.failed(), night.held(2)
    plan = night.plan(account="acme")
    night.held()
    plan.bulk = structs.replace(plan.bulk, allow_duplicates=True)
    assert night.run(plan).changed == {"never_sent": 1, "may_duplicate": 2}


def test_a_confirmation_needs_a_recent_preview_of_its_own_selection(night):
    night.failed()
    other, old = night.plan(state=["failed"]), night.plan(account="acme")
    other.bulk = old.bulk
    night.sql("UPDATE previews SET as_of = as_of - interval '25 hours' WHERE as_of = %s", old.preview.as_of)
    old.preview.as_of -= timedelta(hours=25)
    for plan in (other, old):
        with pytest.raises(PreviewNotFound):
            night.run(plan)
    night.plan(account="acme")
    assert (night.count("runs"), night.count("previews")) == (0, 2)


def test_a_rate_is_kept_in_the_database(night):
    night.failed(5)
    night.act(state=["failed"], rate=0.1)
    times = [row["due_at"] for row in night.sql("SELECT due_at FROM outbox ORDER BY 1")]
    assert [(later - times[1]).total_seconds() for later in times[1:]] == [0, 10, 20, 30]
    assert len(night.claim()) == 1


def test_cancelled_mail_returns_to_its_schedule_and_only_an_id_sends_it_early(night):
    scheduled = night.accept(send_at=TOMORROW)
    night.act("cancel", ids=scheduled), night.act(state=["cancelled"])
    assert night.claim() == []
    night.act(ids=scheduled, again=True)
    assert len(night.claim()) == 1


@pytest.mark.parametrize("order", [{}, {"account": " "}, {"state": ["failed"], "rate": 0}, {"cause": ""}])
def test_no_selector_or_a_blank_one_is_an_error(night, order):
    night.failed()
    with pytest.raises(InvalidFields):
        night.plan(**order)


def test_an_empty_list_of_ids_selects_nothing_whatever_the_filters(night):
    night.failed()
    assert night.plan(ids=[], state=["failed"]).preview.count == 0


def test_the_preview_warns_of_whatever_would_stop_the_mail(night):
    night.failed(4)
    assert "No worker" in night.plan(state=["failed"]).preview.warnings[0]

    night.heartbeat()
    night.database.run(suppressions.add, [suppressions.NewSuppression(1, "ADA@example.org", "bounced", None)])
    night.command("pause", "--account", "acme", "--reason", "abuse")
    still_failing, paused, suppressed = night.plan(state=["failed"]).preview.warnings
    assert "main may still be failing" in still_failing
    assert "acme is paused, so 4 messages will wait" in paused
    assert "4 messages is suppressed" in suppressed

    night.heartbeat("535 Bad credentials", name="box:2")
    assert "backing off on 1 of 2 workers: 535" in night.plan(state=["failed"]).preview.warnings[0]


def test_the_estimate_follows_the_rate(night):
    night.failed(20)
    assert night.plan(state=["failed"]).preview.estimate_seconds is None
    night.heartbeat()
    assert night.plan(state=["failed"]).preview.estimate_seconds == pytest.approx(20 * 0.005 / 10)
    assert night.plan(state=["failed"], rate=2).preview.estimate_seconds == 10


def test_resolving_marks_only_held_mail_and_ends_its_doubt(night):
    (taken, lost), [failed] = night.held(2), night.failed()
    assert refusals(night.plan("resolve", ids=[failed], finding="sent")) == {"it is not held": 1}
    night.act("resolve", ids=[taken], finding="sent"), night.act("resolve", ids=[lost], finding="failed")
    assert (night.state(taken), night.state(lost)) == ("sent", "failed")
    assert night.plan(ids=[lost]).preview.risks["never_sent"] == 1


def test_old_runs_and_their_marks_are_trimmed(night):
    night.failed(3)
    night.act(state=["failed"])
    night.sql("UPDATE runs SET active_at = now() - interval '31 days', last_due_at = now() - interval '31 days'")
    night.database.run(runs.trim, 2)
    assert (night.count("replayed"), night.count("runs")) == (1, 1)
    recent = night.act("cancel", state=["queued"])
    assert (night.count("replayed"), night.sql("SELECT id FROM runs")) == (0, [{"id": recent.id}])
