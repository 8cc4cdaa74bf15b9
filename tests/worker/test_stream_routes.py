"""A stream's mail never leaves its route, and holds up no other mail."""

import pytest

from outboxd.services import streams
from tests.support import sick
from tests.support.scripted import once_each
from tests.support.waiting import wait_until


def start_worker(site, main, backup, **settings):
    providers = {"main": main.settings(**settings), "backup": backup.settings(order=2)}
    return site.start_worker("--no-jobs", providers=providers, failover_seconds=0.5)


@pytest.mark.parametrize("how", ["throttles", "greets and stalls"])
def test_trouble_spills_no_bulk_mail_on_a_backup_that_its_route_does_not_name(site, relay, backup, how):
    site.add_stream("bulk", route=["main"])
    if how == "throttles":
        relay.answer("mail", "454 4.7.0 Throttling failure: rate exceeded")
    else:
        sick.sicken(relay, how)
    bulk = site.send_many(300, stream="bulk")
    start_worker(site, relay, backup, **sick.NO_TIMEOUTS)

    reset = site.wait_for_state(site.send(), "sent")

    relay.script = None
    relay.hang_up()
    site.cli("resume", "main")
    site.wait_until_drained()
    assert (relay.copies_by_id(), backup.copies_by_id()) == (once_each(bulk), once_each([reset]))


def test_priority_holds_between_routes_that_share_a_provider(site, relay, backup):
    for name, priority, route in [("a", "low", ["main"]), ("b", "high", ["main", "backup"]), ("c", "normal", [])]:
        site.add_stream(name, priority=priority, route=route)
    stream_of = {one["notification_id"]: name for name in "acb" for one in site.send_many(20, stream=name)}

    start_worker(site, relay, backup, connections=1)

    site.wait_until_drained()
    assert "".join(stream_of[copy.notification_id] for copy in relay.copies) == "b" * 20 + "c" * 20 + "a" * 20


def test_waiting_mail_stays_on_a_deleted_streams_route_and_follows_a_changed_one(site, relay, backup):
    site.add_stream("bulk", route=["main"])
    sick.sicken(relay, "paused at MAIL")
    bulk = site.send_many(100, stream="bulk")
    site.database.run(streams.delete, "test", "acme", "bulk")
    start_worker(site, relay, backup)
    wait_until(lambda: site.count("outbox WHERE status = 'parked'") > 50)

    reset = site.wait_for_state(site.send(), "sent")
    assert backup.copies_by_id() == once_each([reset])

    site.add_stream("bulk", route=["backup"])
    site.wait_until_drained()
    assert (relay.copies, backup.copies_by_id()) == ([], once_each([reset, *bulk]))
