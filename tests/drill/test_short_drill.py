"""The drill in small."""

import pytest

from tests.drill.faults import FAULTS
from tests.drill.mutants import MUTANTS
from tests.drill.passes import PASSES
from tests.drill.run import run
from tests.drill.schedule import plan
from tests.drill.source import Edit, copy_source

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
    "refuse_webhooks",
)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "drill",
    [
        PASSES["plain"].briefly(*ONE_OF_EACH_TARGET),
        PASSES["deduping"].briefly("kill_worker_after_the_dot", "keep_mail_and_lose_replies"),
        PASSES["main"].briefly("reject_everything", "fail_over_to_the_standby", "migrate_under_load"),
    ],
    ids=lambda drill: drill.name,
)
def test_every_invariant_holds_through_the_faults(drill, tmp_path):
    verdict = run(drill, 1, tmp_path)

    assert verdict.violations == {}, f"The evidence is in {tmp_path}"
    figures = verdict.figures
    assert figures["faults"] == dict.fromkeys(drill.kinds, 1)
    assert figures["in the end"]["unresolved"] == 0
    assert figures["messages"]["sent"] > drill.messages / 2
    assert set(figures["ways in"]) == {"post", "batch", "smtp", "table"}
    assert figures["webhooks"]["sent"]
    assert figures["status samples"]["in all"]


@pytest.mark.timeout(300)
def test_the_drill_notices_a_missing_safeguard(tmp_path):
    """Runs the quickest mutant, which waits for no lease to expire. `./run drill --prove` runs them all."""
    [mutant] = [mutant for mutant in MUTANTS if mutant.name == "no-stable-id"]
    copy_source(tmp_path / "source", mutant.edits)

    verdict = run(mutant.drill, 1, tmp_path, tmp_path / "source")

    assert mutant.breaks in verdict.violations, f"The evidence is in {tmp_path}"


def test_the_seed_decides_the_plan():
    drill = PASSES["main"]._replace(faults=50)
    assert plan(drill, 1) == plan(drill, 1) != plan(drill, 2)


def test_a_full_drill_plans_every_kind_of_fault():
    planned = [one.fault for drill in PASSES.values() for one in plan(drill, 1)]
    assert set(planned) == set(FAULTS)


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_each_mutant_still_matches_the_source(mutant, tmp_path):
    copy_source(tmp_path, mutant.edits)
    for edit in mutant.edits:
        compile((tmp_path / edit.file).read_text(), edit.file, "exec")


def test_a_mutant_that_no_longer_matches_fails_loudly(tmp_path):
    with pytest.raises(LookupError, match="code that has gone"):
        copy_source(tmp_path, [Edit("outboxd/store/queue/claims.py", "code that has gone", "")])
