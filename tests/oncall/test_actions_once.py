"""An action happens once, and only to the state that its author saw."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import structs

from outboxd.errors import IdempotencyConflict, WrongState
from outboxd.oncall.bulk import execution
from outboxd.store.queue import leases
from tests.support.outbox import ending
from tests.support.waiting import wait_until


def test_a_preview_confirmed_several_times_at_once_is_one_run(night):
    night.failed(3)
    plan = night.plan(state=["failed"], reason="fixed")
    with ThreadPoolExecutor() as clicks:
        assert {run.id for run in clicks.map(night.run, [plan] * 4)} == {night.sql("SELECT id FROM runs")[0]["id"]}
    night.attempt("refused")
    assert (night.run(plan).changed_count, night.states()) == (3, {"failed": 3})
    assert len(night.json("audit")) == 1

    plan.bulk = structs.replace(plan.bulk, rate=5)
    with pytest.raises(IdempotencyConflict):
        night.run(plan)


def test_confirming_an_interrupted_run_again_does_the_rest(night):
    night.failed(2)
    night.start(plan := night.plan(state=["failed"], reason="fixed"))
    night.sql("UPDATE runs SET active_at = now() - interval '1 minute'")
    assert night.run(plan).changed_count == 2


def test_a_run_leaves_what_a_colleague_changed_after_its_preview_and_audits_the_rest(night):
    first, *_ = night.retrying(3)
    plan = night.plan(state=["retrying"])
    colleague = night.act("cancel", ids=[first])
    assert night.run(plan).passed_over == {f"run {colleague.id} has changed it since the preview": 1}
    assert (night.state(first), night.json("audit")[0]["detail"]["messages"]) == ("cancelled", 2)


def test_a_cancel_takes_mail_that_is_between_retries_reserved_or_in_an_attempt(night):
    night.retrying(4)
    night.sql("UPDATE outbox SET status = 'ready'")
    deferred, sent = night.claim(2)
    [reserved] = night.reserve(1)
    plan = night.plan("cancel", state=["retrying"])
    with ThreadPoolExecutor() as background:
        run = background.submit(night.run, plan)
        wait_until(lambda: night.states().get("cancelled") == 2)
        night.settle(ending(deferred, "deferred"), ending(sent, "sent"))
    assert (plan.preview.count, run.result().passed_over) == (4, {"its state is sent": 1})
    assert night.states() == {"cancelled": 3, "sent": 1}
    claim = reserved.delivery.message_id, reserved.delivery.lease.token
    assert not night.database.run(leases.lock_unchanged, [claim]).claims


def test_a_cancel_does_not_wait_for_ever_for_an_attempt(night, monkeypatch):
    monkeypatch.setattr(execution, "ATTEMPT_WAIT_SECONDS", 0)
    [message_id], _ = night.accept(), night.claim()
    night.command("cancel", message_id, "--yes", "--reason", "wrong list", code=1)
    assert night.act("cancel", state=["queued"]).passed_over == {"it is being sent now": 1}


def test_paced_replays_with_one_reason_are_independent(night):
    slow, other = night.failed(3), night.failed(1)
    night.act(ids=slow, rate=0.001, reason="fixed"), night.claim()
    night.act(ids=other, rate=0.001, reason="fixed")
    assert [one.delivery.message_id for one in night.claim()] == other


@pytest.mark.parametrize(("target", "name"), [("provider", "main"), ("account", "acme")])
def test_a_pause_or_resume_is_bound_to_the_version_seen(night, target, name):
    def switch(reason, seen_version):
        return night.context.set_paused(target, name, bool(reason), reason, seen_version).changed

    assert [switch("first", 0), switch("first", 0), switch(None, 1), switch(None, 1)] == [True, False, True, False]
    with pytest.raises(WrongState, match="has been resumed"):
        switch("first", 0)
    switch("second", 2)
    with pytest.raises(WrongState, match="has been paused: second"):
        switch(None, 1)
    assert len(night.json("audit")) == 3
