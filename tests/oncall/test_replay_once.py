from concurrent.futures import ThreadPoolExecutor

import pytest

from outboxd.oncall.bulk import execution, planning
from outboxd.oncall.bulk.action import BulkAction
from tests.oncall.night import refusals


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(execution, "CHUNK", 5)
    monkeypatch.setattr(execution, "ATTEMPT_WAIT_SECONDS", 0)


def replays_of_each(night):
    statement = "SELECT count(*) FROM audit WHERE action = 'replay' AND message_id IS NOT NULL GROUP BY message_id"
    return [row["count"] for row in night.sql(statement)]


def interrupt(night, plan):
    """Does the first two chunks, as a process would that is then killed."""
    started = night.start(plan)
    for first in (0, 5):
        night.database.run(
            execution._do_chunk, "ada", started, first, started.plan.message_ids[first : first + 5], False
        )
    return started


def test_engineers_at_once_replay_each_message_once(night):
    night.failed(60)
    plans = [night.plan(state=["failed"]) for _ in range(3)]
    with ThreadPoolExecutor() as engineers:
        done = list(engineers.map(night.run, plans))
    assert sum(run.changed_count for run in done) == 60
    assert replays_of_each(night) == [1] * 60


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("result", ["refused", "deferred"])
def test_the_slower_engineer_leaves_alone_what_has_failed_again_since(night, result, again):
    message_ids = night.failed(2)
    slower = night.plan(ids=message_ids, again=again)
    first = night.act(ids=message_ids)
    night.attempt(result)
    assert night.run(slower).passed_over == {f"run {first.id} has replayed it already": 2}


def test_a_command_that_was_slow_to_start_still_counts_as_being_at_once(night):
    message_ids = night.failed()
    night.act(ids=message_ids), night.attempt("refused")
    order = BulkAction(action="replay", ids=message_ids)
    assert [planning.preview(night.context, order, asked_seconds_ago=ago).count for ago in (60, 0)] == [0, 1]


@pytest.mark.parametrize("reason", ["relay fixed", "in other words"])
def test_an_interrupted_run_repeated_does_only_the_rest(night, reason):
    night.failed(23)
    interrupt(night, night.plan(state=["failed"], reason="relay fixed"))
    night.attempt("refused")
    assert night.act(state=["failed"], reason=reason).changed_count == 13
    assert replays_of_each(night) == [1] * 23


def test_a_repeat_carries_on_after_the_first_runs_slots_and_finishes_it(night):
    message_ids = night.failed(20)
    interrupt(night, night.plan(ids=message_ids, reason="slowly", rate=0.01))
    night.act(ids=message_ids, reason="slowly", rate=0.01)
    times = [row["due_at"] for row in night.sql("SELECT due_at FROM outbox ORDER BY 1")]
    assert (times[-1] - times[0]).total_seconds() > 1700
    assert night.count("runs WHERE finished_at IS NULL") == 0


def test_mail_that_waits_for_its_slot_is_not_replayed_again_unless_asked(night):
    message_ids = night.failed(3)
    first = night.act(ids=message_ids, rate=0.01)
    assert refusals(night.plan(ids=message_ids)) == {f"run {first.id} has replayed it already": 3}
    night.act(run=first.id, again=True)
    assert len(night.claim()) == 3


def test_mail_that_fails_again_after_a_finished_run_can_be_replayed_by_the_same_command(night):
    night.failed()
    for _ in range(2):
        assert night.act(state=["failed"], reason="fixed").changed_count == 1
        night.attempt("refused")


def test_cancelling_a_run_cancels_only_what_is_left_of_it(night):
    night.failed(8)
    run = night.act(state=["failed"])
    night.attempt("sent", most=2), night.attempt("refused", most=1), night.claim(1)
    [bystander] = night.accept()

    assert night.act("cancel", run=run.id).changed_count == 4
    assert night.states() == {"sent": 2, "failed": 1, "queued": 1, "cancelled": 4}
    assert night.state(bystander) == "queued"
    assert night.act(state=["cancelled"], reason=run.reason).changed_count == 4


def test_cancelling_a_run_stops_it_while_it_is_at_work(night):
    night.failed(23)
    started = interrupt(night, night.plan(state=["failed"], reason="too soon"))
    night.act("cancel", run=started.run_id)
    assert execution.execute(night.context, started).state == "cancelled"
    assert night.states() == {"cancelled": 10, "failed": 13}
