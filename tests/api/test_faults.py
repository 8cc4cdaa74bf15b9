"""A fault at each boundary of the accepting transaction, and the retry that follows."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from outboxd.services import keys
from tests.support.proxy import Proxy
from tests.support.quotas import extend_quota_windows
from tests.support.site import MESSAGE, new_key
from tests.support.waiting import wait_until

WRITE = b"INSERT INTO receipts"
COMMIT = b"COMMIT\0"


@pytest.fixture
def background():
    with ThreadPoolExecutor(32) as pool:
        yield pool


@pytest.fixture
def link(site, database_link):
    """The first API process uses it as it would a pooler. That sends each statement's text, and a COMMIT."""
    site.start_api(database_url=database_link.route(site.database_url), prepared_statements=False)
    return database_link


def at_accepting_commit(link, fault):
    """Starts a fault at the COMMIT after the next write. Returns a function that waits for it, and gives its rule."""
    write = link.hold(WRITE)

    def arm():
        wait_until(lambda: write.fired)
        rule = fault(COMMIT)
        write.release()
        wait_until(lambda: rule.fired)
        return rule

    return arm


def fail_on_subject(site, subject, *, at_commit=False):
    site.sql(f"""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no: %', NEW.document; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON contents {"INITIALLY DEFERRED" if at_commit else ""}
        FOR EACH ROW WHEN (NEW.document LIKE '%{subject}%') EXECUTE FUNCTION refuse()
    """)


def test_a_request_lost_before_the_server_is_new_on_retry(site):
    key = new_key()
    with Proxy(site.api.port) as proxy:
        proxy.drop_request(b"POST ")
        with pytest.raises(httpx.TransportError):
            site.post(key=key, url=proxy.route(site.api.url))
    assert site.count("receipts") == 0
    assert site.post(key=key).headers["Idempotency-Replayed"] == "false"


def test_a_crash_before_commit_leaves_nothing(site, link, background):
    key, arm = new_key(), at_accepting_commit(link, link.hold)
    first = background.submit(site.post, key=key)
    arm()
    site.api.kill()
    link.cut()
    assert isinstance(first.exception(), httpx.TransportError)
    assert [site.count(table) for table in ("receipts", "messages", "outbox", "audit")] == [0] * 4

    assert site.post(key=key, url=site.start_api().url).headers["Idempotency-Replayed"] == "false"
    assert site.count("messages") == 1


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply"])
def test_a_link_cut_during_commit_is_reconciled_on_a_new_connection(site, link, background, fault):
    arm = at_accepting_commit(link, getattr(link, fault))
    posting = background.submit(site.post)
    arm()

    response = posting.result()

    assert (response.status_code, response.headers["Idempotency-Replayed"]) == (201, "false")
    assert site.sql("SELECT id::text FROM messages") == [{"id": response.json()["id"]}]


def test_an_unclear_commit_that_cannot_be_reconciled_is_unconfirmed(site, link, background):
    key, arm = new_key(), at_accepting_commit(link, link.hold)
    posting = background.submit(site.post, key=key)
    arm()
    link.cut()

    response = posting.result()

    assert (response.status_code, response.json()["outcome"]) == (503, "outcome_unconfirmed")
    assert response.headers["Retry-After"] == "1"
    assert (site.get("/healthz").status_code, site.get("/readyz").status_code) == (200, 503)
    link.restore()
    assert (site.post(key=key).status_code, site.count("messages")) == (201, 1)


def test_a_first_attempt_held_open_is_in_progress_everywhere_and_holds_up_no_other_key(site, link, background):
    other_process, key = site.start_api(), new_key()
    arm = at_accepting_commit(link, link.hold)
    first = background.submit(site.post, key=key)
    commit = arm()

    # Even a body that would be refused cannot be called rejected while its key may yet commit.
    attempts = [(MESSAGE, site.api), (MESSAGE, other_process), (MESSAGE | {"from": "x@example.net"}, other_process)]
    for response in background.map(lambda attempt: site.post(attempt[0], key, url=attempt[1].url), attempts):
        problem = response.json()
        assert (problem["code"], problem["outcome"]) == ("IDEMPOTENCY_IN_PROGRESS", "outcome_unconfirmed")
        assert (response.status_code, response.headers["Retry-After"]) == (409, "1")
    assert site.get(f"/v1/receipts/{key}").status_code == 404
    assert site.post().status_code == 201

    commit.release()
    assert site.post(key=key, url=other_process.url).content == first.result().content
    assert site.count("messages") == 2


def test_racing_payloads_under_one_key_leave_one_winner(site, background):
    urls, key = [site.start_api().url, site.start_api().url], new_key()
    bodies = [MESSAGE | {"subject": f"Subject {n // 2 % 2}"} for n in range(24)]

    responses = list(background.map(lambda n: site.post(bodies[n], key, url=urls[n % 2]), range(24)))

    [stored] = site.sql("SELECT document FROM contents")
    expected = [201 if body["subject"] in stored["document"] else 409 for body in bodies]
    assert [response.status_code for response in responses] == expected


@pytest.mark.parametrize("at_commit", [False, True])
def test_one_failing_item_takes_no_batch_mate_with_it_and_leaks_nothing(site, at_commit):
    fail_on_subject(site, "marker", at_commit=at_commit)
    items = [{"idempotency_key": new_key(), "message": {"text": text}} for text in ("a", "marker", "b")]

    response = site.request("POST", "/v1/messages/batch", json={"items": items})
    single = site.post({"text": "marker"}, items[1]["idempotency_key"])

    assert [result["status"] for result in response.json()["results"]] == [201, 500, 201]
    assert (single.status_code, single.json()["code"], single.json()["outcome"]) == (
        500,
        "INTERNAL",
        "outcome_unconfirmed",
    )
    assert [site.count(table) for table in ("receipts", "messages", "contents", "outbox", "audit")] == [2] * 5
    assert "marker" not in response.text + single.text + site.api.output
    site.sql("DROP TRIGGER refuse ON contents")
    assert site.post({"text": "marker"}, items[1]["idempotency_key"]).status_code == 201


def test_a_locked_table_gives_unconfirmed_instead_of_a_wait_without_end(site):
    site.send()
    with site.connect() as blocker:
        blocker.execute("LOCK TABLE outbox")
        response = site.post()
    assert (response.status_code, response.json()["code"], site.count("messages")) == (503, "UNAVAILABLE", 1)


def test_connections_that_died_in_the_pool_cost_no_request(site, link):
    receipt = site.send()
    link.cut()
    link.restore()
    assert site.message(receipt)["state"] == "queued"


def test_a_revoked_key_gets_no_replay_and_no_receipt(site):
    key = new_key()
    receipt = site.post(key=key).json()
    site.database.run(keys.revoke, "test", site.key_id)

    paths = [f"/v1/receipts/{key}", f"/v1/messages/{receipt['id']}", "/v1/messages"]
    responses = [site.post(key=key), site.request("DELETE", paths[1]), *map(site.get, paths)]
    assert [response.status_code for response in responses] == [401] * 5


def test_a_revoke_waits_for_the_write_under_way(site, link, background):
    arm = at_accepting_commit(link, link.hold)
    posting = background.submit(site.post)
    commit = arm()

    revoking = background.submit(site.database.run, keys.revoke, "test", site.key_id)
    waiting = (
        "pg_locks WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )
    wait_until(lambda: site.count(waiting))
    commit.release()

    assert posting.result().status_code == 201
    revoking.result()
    assert (site.post().status_code, site.count("messages")) == (401, 1)


def test_nothing_commits_after_a_revoke_under_load(site, background):
    urls, statuses, stop = [site.start_api().url, site.start_api().url], [], threading.Event()
    # Slow writes, so that some are under way when the revoke comes.
    site.sql("""
        CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END $$;
        CREATE TRIGGER delay AFTER INSERT ON messages EXECUTE FUNCTION delay()
    """)

    def post_until_refused(n):
        key = new_key()
        while not stop.is_set() and (response := site.post(key=key, url=urls[n % 2])).status_code != 401:
            # A post that waits over a second for the revoke to commit is told to retry.
            if response.json().get("code") != "IDEMPOTENCY_IN_PROGRESS":
                statuses.append(response.status_code)
                key = new_key()

    posters = [background.submit(post_until_refused, n) for n in range(16)]
    try:
        wait_until(lambda: len(statuses) > 100)
        site.database.run(keys.revoke, "test", site.key_id)
        at_revoke = site.count("messages")
        wait_until(lambda: all(poster.done() for poster in posters))
    finally:
        stop.set()

    assert [poster.exception() for poster in posters] == [None] * 16
    assert set(statuses) == {201}
    assert site.count("messages") == at_revoke == len(statuses)


@pytest.mark.parametrize("fault", ["drop_request", "drop_reply"])
def test_a_link_cut_at_the_lone_statement_that_commits_is_reconciled_too(site, database_link, fault):
    site.start_api(database_url=database_link.route(site.database_url))
    rule = getattr(database_link, fault)(b"the-cut-message")

    response = site.post({"text": "the-cut-message"})

    assert (rule.fired, response.status_code, response.headers["Idempotency-Replayed"]) == (True, 201, "false")
    assert site.sql("SELECT id::text FROM messages") == [{"id": response.json()["id"]}]


def test_a_change_to_an_account_applies_to_the_very_next_post(site):
    site.post({"text": "a"})
    site.update_account(notify=["new@example.org"], daily_quota=1)
    assert site.post({"text": "a"}).status_code == 201
    extend_quota_windows(site)
    assert site.post({"text": "a"}).status_code == 429
    assert site.count("messages WHERE addresses = '{new@example.org}'") == 1
