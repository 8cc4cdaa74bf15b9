"""The drill in small."""

import json

import pytest

from tests.drill import checker
from tests.drill.mutants import MUTANTS, Edit
from tests.drill.run import Pass, plan, run

ONE_OF_EACH_TARGET = (
    "cut_request_before_commit",
    "cut_reply_after_commit",
    "cut_api_link_after_commit",
    "kill_api",
    "cut_worker_link_after_commits",
    "freeze_worker_then_defer",
    "crash_postgres_past_a_lease",
    "stop_redis",
    "wipe_redis",
    "throttle",
    "keep_mail_and_lose_replies",
)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "drill",
    [
        Pass("plain", 200, per_second=25, kinds=ONE_OF_EACH_TARGET),
        Pass("deduping", 100, per_second=25, kinds=("kill_worker_after_the_dot", "keep_mail_and_lose_replies")),
        Pass("failover", 20, per_second=25, kinds=("reject_everything",)),
    ],
    ids=lambda drill: drill.relay,
)
def test_every_invariant_holds_through_the_faults(drill, tmp_path):
    history = run(drill, 1, tmp_path)

    assert checker.violations(history) == {}, f"The events and logs are in {tmp_path}"
    figures = checker.figures(history)
    assert figures["unresolved"] == 0
    assert figures["states"]["sent"] > drill.messages / 2
    events = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    assert sorted(event["fault"] for event in events if event["event"] == "fault.fired") == sorted(drill.kinds)
    assert {"confirmed", "inserted", "copy", "change"} <= {event["event"] for event in events}


@pytest.mark.timeout(300)
def test_the_drill_notices_a_missing_safeguard(tmp_path):
    """Runs the quickest mutant, which waits for no lease to expire. `./run drill --prove` runs them all."""
    [mutant] = [mutant for mutant in MUTANTS if mutant.name == "no-stable-id"]
    mutant.write(tmp_path / "source")

    history = run(mutant.drill, 1, tmp_path, tmp_path / "source")

    assert mutant.breaks in checker.violations(history), f"The events and logs are in {tmp_path}"


def test_the_seed_decides_the_plan():
    drill = Pass("plain", 1000, 50)
    assert plan(drill, 1) == plan(drill, 1) != plan(drill, 2)


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_each_mutant_still_matches_the_source(mutant, tmp_path):
    mutant.write(tmp_path)
    for edit in mutant.edits:
        compile((tmp_path / edit.file).read_text(), edit.file, "exec")


def test_a_mutant_that_no_longer_matches_fails_loudly(tmp_path):
    stale = MUTANTS[0]._replace(edits=[Edit("outboxd/store/queue/claims.py", "code that has gone", "")])
    with pytest.raises(LookupError, match="code that has gone"):
        stale.write(tmp_path)
