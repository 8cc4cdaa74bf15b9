"""A replay keeps to its rate, whatever made its mail pile up."""

import pytest

from outboxd.delivery.model import ProviderInfo
from outboxd.services import complete
from outboxd.services.start import StartRequest
from outboxd.store.queue import claims
from tests.oncall.night import Night
from tests.support.outbox import POLICY, claim_request
from tests.support.waiting import wait_until


def claim_and_start(night, provider_rate=None):
    """Does what a worker does, and returns the IDs that may be sent."""
    claimed = [one.delivery for one in night.database.run(claims.claim, claim_request(100)).claimed]
    reserved = [(one.message_id, one.lease.token) for one in claimed if not one.lease.started]
    request = StartRequest(ProviderInfo("main"), reserved, provider_rate, [1] * len(reserved))
    [result] = night.database.run(complete.complete_and_start, [], [request], POLICY).starts
    return {one.message_id for one in claimed if one.lease.started} | {message_id for message_id, _ in result.delays}


@pytest.mark.parametrize("provider_rate", [None, 1000])
def test_mail_that_has_piled_up_gets_new_slots_and_holds_up_no_other(night, provider_rate):
    replayed = night.failed(5)
    night.act(ids=replayed, rate=0.01)
    night.sql("UPDATE outbox SET status = 'ready', due_at = due_at - interval '1 hour'")
    night.sql("UPDATE runs SET next_turn_at = now() - interval '1 hour'")
    fresh = night.accept(3)

    assert claim_and_start(night, provider_rate) == {replayed[0], *fresh}

    slots = [row["due_at"] for row in night.sql("SELECT due_at FROM outbox WHERE status = 'waiting' ORDER BY 1")]
    assert [(slot - slots[0]).total_seconds() for slot in slots] == [0, 100, 200, 300]


def test_a_later_replay_without_a_rate_ends_the_pace(night):
    night.failed(3)
    slow = night.act(state=["failed"], rate=0.01)
    night.act(run=slow.id, again=True)
    assert len(claim_and_start(night)) == 3


def test_workers_keep_the_pace_after_a_pause(database_url, relay, tmp_path):
    with Night(database_url, tmp_path, providers={"main": relay.settings()}) as night:
        night.failed(30)
        night.context._replace(providers={"main": None}).set_paused("provider", "main", True, "incident")
        night.act(state=["failed"], rate=20)
        night.start_worker()
        wait_until(lambda: night.count("outbox WHERE status = 'ready'") == 30)
        night.context.set_paused("provider", "main", False, None)
        night.wait_until_drained()
        [row] = night.sql("SELECT max(finished_at) - min(claimed_at) AS took FROM attempts WHERE result = 'sent'")
        assert night.states() == {"sent": 30}
        assert row["took"].total_seconds() > 1.1  # 29 gaps of 0.05 s, less the slack.
