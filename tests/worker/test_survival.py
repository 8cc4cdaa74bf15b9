"""Workers that are stopped, frozen, killed, or cut off from Postgres or Redis."""

import subprocess

import pytest
import redis

from outboxd.runtime.wakeups import CHANNEL
from outboxd_worker.routing.send_queue import MAX_PREFETCH
from tests.support.relay import Hold, Store
from tests.support.waiting import wait_until


def sent_once_each(site, relay, count):
    site.wait_until_drained()
    return site.states() == {"sent": count} and list(relay.copies_by_id().values()) == [1] * count


def database_time_passes(site, seconds):
    [start] = site.sql("SELECT now()")
    wait_until(lambda: (site.sql("SELECT now()")[0]["now"] - start["now"]).total_seconds() > seconds, seconds + 20)


def test_a_drain_finishes_sends_past_their_lease_and_gives_the_rest_back_free(site, relay):
    relay.answer("dot", hold := Hold(), times=2)
    site.send_many(30, if_unsure="hold")
    leaving = site.start_worker(lease_seconds=3, providers={"main": relay.settings(connections=2)})
    wait_until(lambda: hold.count == 2)

    leaving.popen.terminate()
    wait_until(lambda: leaving.events("worker.draining"))
    site.start_worker(lease_seconds=3)
    wait_until(lambda: site.count("outbox WHERE lease_until > claimed_at + interval '7 s'"))
    hold.release()

    assert leaving.popen.wait() == 0
    assert sent_once_each(site, relay, 30)
    assert (site.count("attempts"), site.count("workers")) == (30, 1)
    assert len(leaving.events("attempt")) <= 4


def test_a_send_that_outlasts_the_drain_is_recorded_as_unknown(site, relay):
    relay.answer("dot", Store(hold := Hold()))
    receipt = site.send(if_unsure="hold")
    worker = site.start_worker(drain_seconds=0.2)
    wait_until(lambda: hold.count)

    assert worker.stop() == 0

    message = site.message(receipt)
    assert (message["state"], [attempt["result"] for attempt in message["attempts"]]) == ("held", ["unknown"])


def test_a_signal_during_start_up_ends_the_worker_cleanly_with_nothing_claimed(site, relay, database_link):
    site.send_many(20)
    # A worker first names its provider to Postgres after it has signal handlers, and before its loops run.
    registering = database_link.hold(b"only-provider")
    url = database_link.route(site.database_url)
    worker = site.start_worker(wait=False, database_url=url, providers={"only-provider": relay.settings()})
    worker.wait_for(lambda: registering.fired)
    assert not worker.events("worker.started")

    worker.popen.terminate()
    registering.release()

    assert worker.popen.wait() == 0
    assert (site.count("outbox WHERE status = 'ready'"), site.count("attempts"), site.count("workers")) == (20, 0, 0)
    assert not relay.copies


def test_a_frozen_worker_wakes_to_send_nothing_and_to_overwrite_nothing(site, relay):
    relay.answer("dot", hold := Hold("451 4.3.0 Try later"), times=1)
    site.send_many(5)
    frozen = site.start_worker(lease_seconds=2, providers={"main": relay.settings(connections=1)})
    wait_until(lambda: hold.count and site.count("outbox WHERE status = 'leased'") > 1)
    frozen.freeze()
    site.start_worker(lease_seconds=2)
    site.wait_until_drained()

    hold.release()
    frozen.thaw()

    wait_until(lambda: frozen.events("attempt"))
    assert frozen.stop() == 0
    assert sent_once_each(site, relay, 5)


def test_a_row_that_kills_workers_is_held_and_its_neighbours_are_sent(site, relay):
    workers = []

    def kill_on_sight(step):
        if step.stage == "rcpt" and step.recipient == "poison@example.org":
            workers[-1].kill()

    relay.script = kill_on_sight
    poison = site.send(to="poison@example.org")
    site.send_many(9)
    for _ in range(4):
        workers.append(site.start_worker(lease_seconds=1.5, wait=False))
        wait_until(lambda: workers[-1].popen.poll() is not None or not site.count("outbox"))

    assert site.states() == {"held": 1, "sent": 9}
    assert [attempt["result"] for attempt in site.message(poison)["attempts"]] == ["unknown"] * 3


def test_a_database_outage_of_several_leases_causes_no_duplicate(site, relay, database_link):
    relay.answer("dot", hold := Hold(), times=20)
    backlog = 2 * MAX_PREFETCH + 100  # More than two workers can have claimed at the cut.
    site.send_many(backlog)
    workers = [
        site.start_worker(lease_seconds=3, database_url=database_link.route(site.database_url)) for _ in range(2)
    ]
    wait_until(lambda: hold.count == 20)

    database_link.cut()
    hold.release()
    wait_until(lambda: all(worker.events("settle.waiting") for worker in workers))
    database_time_passes(site, 7)
    assert len(relay.copies) < backlog
    database_link.restore()

    assert sent_once_each(site, relay, backlog)
    assert site.count("attempts") == backlog


def test_a_silent_database_link_shows_in_health_and_is_replaced(site, relay, database_link):
    worker = site.start_worker(database_url=database_link.route(site.database_url))
    site.wait_for_state(site.send(), "sent")
    assert worker.answers("/healthz")

    database_link.go_silent()
    site.send()
    wait_until(lambda: worker.events("database.away") and not worker.answers("/healthz"))
    assert worker.answers("/livez")
    database_link.restore()

    assert sent_once_each(site, relay, 2)


def test_a_primary_that_turns_read_only_is_waited_out(site, relay):
    relay.answer("dot", hold := Hold(), times=1)
    site.send()
    worker = site.start_worker()
    wait_until(lambda: hold.count)
    [name] = site.sql("SELECT current_database() AS name")[0].values()

    site.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    site.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()", name
    )
    hold.release()
    wait_until(lambda: worker.events("settle.waiting"))
    assert site.post().status_code == 503
    site.sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")

    site.send()
    assert sent_once_each(site, relay, 2)


def test_a_result_that_cannot_be_written_is_never_sent_again_and_holds_up_no_other(site, relay):
    stuck = site.send_many(50)[7]
    site.sql(f"ALTER TABLE outcomes ADD CONSTRAINT broken CHECK (message_id <> '{stuck['id']}')")
    worker = site.start_worker()
    wait_until(lambda: site.states() == {"sent": 49} and len(worker.events("settle.failed")) > 1)

    site.sql("ALTER TABLE outcomes DROP CONSTRAINT broken")

    assert sent_once_each(site, relay, 50)


def test_a_worker_that_cannot_write_results_stops_sending_and_exits_non_zero(site, relay):
    site.send_many(1000)
    with site.connect() as locker:
        locker.execute("LOCK attempts")
        worker = site.start_worker(drain_seconds=0.1)
        wait_until(lambda: site.count("pg_locks WHERE NOT granted AND relation = 'attempts'::regclass"))
        assert worker.stop() == 1
    assert 0 < len(relay.copies) <= site.count("outbox WHERE status = 'leased' AND started") <= 30


def test_a_row_that_cannot_be_decoded_is_held_and_stops_no_other(site, relay):
    broken, *_ = site.send_many(20)
    site.sql(
        "INSERT INTO outcomes (message_id, changed_at, state, recipients) VALUES (%s, now(), 'retrying', '[7]')",
        broken["id"],
    )
    site.start_worker()
    wait_until(lambda: site.states() == {"held": 1, "sent": 19})


def test_a_loop_that_dies_takes_the_process_with_it(site):
    worker = site.start_worker()
    site.sql("DROP TABLE breakers")
    assert worker.popen.wait() == 1
    assert worker.events("loop.died")[0]["error"] == "UndefinedTable"


def test_the_api_wakes_workers_through_redis_and_mail_flows_without_it(site, relay, redis_server):
    site.start_worker()
    with redis.Redis.from_url(redis_server.url) as client, client.pubsub(ignore_subscribe_messages=True) as listener:
        listener.subscribe(CHANNEL)
        wait_until(lambda: client.pubsub_numsub(CHANNEL)[0][1] == 2)
        site.send()
        assert wait_until(listener.get_message)["channel"] == CHANNEL.encode()

    redis_server.stop()
    site.wait_for_state(site.send(), "sent")
    redis_server.start()
    with redis.Redis.from_url(redis_server.url) as client:
        wait_until(lambda: client.pubsub_numsub(CHANNEL)[0][1] == 1)
    assert sent_once_each(site, relay, 2)


@pytest.mark.needs("faketime")
@pytest.mark.parametrize("skew", ["-2d", "+2d"])
def test_a_skewed_local_clock_changes_nothing(site, relay, monkeypatch, skew):
    relay.answer("dot", "451 4.3.0 Try later", times=1)
    scheduled = site.send(send_at=site.sql("SELECT now() + interval '1 hour' AS later")[0]["later"].isoformat())
    expiring = site.send(expires_in=600)
    library = subprocess.check_output(["faketime", "-m", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    for name, value in {"LD_PRELOAD": library, "FAKETIME": skew, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}.items():
        monkeypatch.setenv(name, value)
    worker = site.start_worker()

    site.wait_for_state(expiring, "sent")
    assert site.message(scheduled)["state"] == "queued"
    assert worker.events()[0]["time"][:10] != expiring["accepted_at"][:10]


def test_two_writes_at_once_start_no_more_mail_than_the_window_holds(site, relay):
    site.sql("""
        CREATE TABLE public.seen (started bigint, overlapped boolean);
        CREATE FUNCTION public.look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('test.looked', true) = 'yes' THEN RETURN NULL; END IF;
            PERFORM set_config('test.looked', 'yes', true);
            INSERT INTO public.seen SELECT count(*), NOT pg_try_advisory_xact_lock(1)
            FROM outboxd.outbox WHERE status = 'leased' AND started;
            PERFORM pg_sleep(0.1);
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER look AFTER INSERT ON attempts INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION public.look()
    """)
    site.send_many(200)
    site.start_worker(providers={"main": relay.settings(connections=10)})

    assert sent_once_each(site, relay, 200)
    [seen] = site.sql("SELECT max(started) AS most, bool_or(overlapped) AS overlapped FROM public.seen")
    assert seen["overlapped"]
    assert seen["most"] <= 30
