"""What a claim takes, in what order, and at what cost."""

from collections import Counter

import pytest
from sqlalchemy import text

from outboxd.delivery.model import ProviderInfo
from outboxd.services import complete
from outboxd.services.start import StartRequest
from outboxd.store.queue import claims, deliveries, polling
from tests.support.outbox import POLICY, claim_request, ending

FAR_OFF = "2999-01-01T00:00:00Z"


def ids(claimed):
    return [one.delivery.message_id for one in claimed]


def accounts_of(claimed):
    return Counter(one.delivery.account_id for one in claimed)


def test_high_goes_before_normal_before_low_and_then_oldest_first(outbox):
    low, old, new, high = (outbox.accept(priority=one)[0] for one in ("low", "normal", "normal", "high"))
    assert ids(outbox.claim(2)) + ids(outbox.claim(2)) == [high, old, new, low]


def test_accounts_share_a_claim_and_take_turns_when_it_is_too_small_to_share(outbox):
    outbox.accept(100, priority="high")
    for name in ("second", "third"):
        outbox.accept(10, bearer=outbox.add_account(name)[1])

    assert accounts_of(outbox.claim(9)) == {1: 3, 2: 3, 3: 3}
    assert [set(accounts_of(outbox.claim(1, after_account=after))) for after in (1, 2, 3)] == [{2}, {3}, {1}]
    assert set(accounts_of(outbox.claim(9, skipped_accounts=[1, 3]))) == {2}


def test_a_claim_says_whether_another_is_worth_making(outbox):
    outbox.accept(5)
    outbox.accept(bearer=outbox.add_account("second")[1])
    grants = [outbox.database.run(claims.claim, claim_request(4)) for _ in range(2)]
    assert [(len(claim.claimed), claim.more) for claim in grants] == [(3, True), (3, False)]


def test_a_claim_skips_rows_that_another_has_locked(outbox):
    outbox.accept(10)

    def claim_twice(connection):
        return ids(claims.claim(connection, claim_request(6)).claimed), ids(outbox.claim(6))

    first, second = outbox.database.run(claim_twice)
    assert (len(first), len(second), len({*first, *second})) == (6, 4, 10)


def test_a_claim_is_bounded_in_bytes_and_small_mail_passes_mail_that_does_not_fit(outbox):
    outbox.accept(5, text="x" * 10_000)
    small = outbox.accept()
    assert len(outbox.claim(max_bytes=25_000)) == 2
    assert ids(outbox.claim(1, max_bytes=5_000)) == small


def test_nothing_is_claimed_before_its_time_or_under_a_pause(outbox):
    [scheduled] = outbox.accept(send_at=FAR_OFF)
    assert outbox.claim() == []
    outbox.sql("UPDATE outbox SET due_at = now()")
    assert outbox.database.run(polling.poll, 15).promoted == 1
    assert outbox.database.run(polling.ready_partitions) == [claims.Partition()]

    for table in ("accounts", "providers"):
        outbox.sql(f"UPDATE {table} SET paused_at = now(), pause_reason = 'test'")
        assert outbox.claim() == []
        outbox.sql(f"UPDATE {table} SET paused_at = NULL, pause_reason = NULL")
    assert ids(outbox.claim()) == [scheduled]


def test_new_mail_goes_before_older_retries(outbox):
    [retry] = outbox.accept()
    outbox.settle(ending(outbox.claim()[0], "deferred"))
    outbox.sql("UPDATE outbox SET status = 'ready', due_at = now() - interval '1 day'")
    [new] = outbox.accept()
    assert ids(outbox.claim(1)) + ids(outbox.claim(1)) == [new, retry]


def test_on_their_turn_retries_go_before_new_mail_of_their_priority_only(outbox):
    [new], [retry] = outbox.accept(), outbox.accept()
    outbox.sql(f"UPDATE outbox SET failed_at = now() WHERE message_id = '{retry}'")
    [urgent] = outbox.accept(priority="high")
    assert [ids(outbox.claim(1, retries_first=True)) for _ in range(3)] == [[urgent], [retry], [new]]


def test_mail_with_a_route_is_claimed_only_for_that_route(outbox):
    outbox.update_account(route=["b", "a"])
    routed, plain = outbox.accept(), outbox.accept(bearer=outbox.add_account("other")[1])
    assert ids(outbox.claim()) == plain
    assert ids(outbox.claim(partition=claims.Partition(route=("b", "a")))) == routed


def test_streams_share_their_accounts_order_and_one_claim_serves_several_routes(outbox):
    outbox.add_stream("digests", priority="low", route=["a"])
    outbox.add_stream("resets", priority="high")
    outbox.add_stream("elsewhere", priority="high", route=["b"])
    digests, plain, resets = outbox.accept(2, stream="digests"), outbox.accept(2), outbox.accept(2, stream="resets")
    outbox.accept(stream="elsewhere")
    assert {one.route for one in outbox.database.run(polling.ready_partitions)} == {(), ("a",), ("b",)}

    first, second = (outbox.database.run(claims.claim, claim_request(n, other_routes=[("a",)])) for n in (5, 2))

    claimed = ids(first.claimed + second.claimed)
    assert [set(claimed[n : n + 2]) for n in (0, 2, 4)] == [set(resets), set(plain), set(digests)]
    assert [one.route for one in first.claimed] == [()] * 4 + [("a",)]
    assert (first.more, second.more) == (True, False)


@pytest.mark.parametrize(
    ("pinned_with", "identity", "dedupe_seconds", "claimed"),
    [("x", "x", 60, 1), ("x", "y", 60, 0), ("x", "x", None, 0), (None, "y", 60, 1), (None, "y", None, 0)],
)
def test_pinned_mail_is_claimed_only_for_the_same_deduping_service(
    outbox, pinned_with, identity, dedupe_seconds, claimed
):
    outbox.accept()
    outbox.settle(ending(outbox.claim(identity=pinned_with, dedupe_seconds=60)[0], "unknown"))
    outbox.sql("UPDATE outbox SET status = 'ready'")
    found = outbox.claim(partition=claims.Partition("main"), identity=identity, dedupe_seconds=dedupe_seconds)
    assert len(found) == claimed


def test_a_rate_limit_is_reserved_by_recipient_across_claims(outbox):
    outbox.accept(10, to=[f"user{n}@example.org" for n in range(30)])

    wanted = [ending(one, "sent").claim() for one in outbox.reserve()]
    requests = [StartRequest(ProviderInfo("main"), half, 1, [30] * 5) for half in (wanted[:5], wanted[5:])]

    [first], [second] = (outbox.database.run(complete.complete_and_start, [], [one], POLICY).starts for one in requests)

    assert (len(first.delays), len(second.delays), outbox.count("outbox WHERE started")) == (1, 0, 1)
    assert 15 < second.next_turn_in <= 30


def blocks_touched(outbox, work):
    """Index and heap blocks of our tables, as the transaction's own statistics count them."""
    touched = text("""
        SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relnamespace = 'outboxd'::regnamespace
    """)

    def measure(connection):
        before = connection.scalar(touched)
        returned = work(connection)
        return returned, connection.scalar(touched) - before

    return outbox.database.run(measure)


@pytest.mark.parametrize("statistics", ["never gathered", "gathered when empty", "gathered at one row", "fresh"])
def test_the_cost_of_a_claim_and_its_settling_follows_the_batch_whatever_the_planner_believes(outbox, statistics):
    def cycle():
        claim, claiming = blocks_touched(outbox, lambda connection: claims.claim(connection, claim_request(5)))
        endings = [ending(claimed, "sent") for claimed in claim.claimed]
        _, locking = blocks_touched(outbox, lambda connection: deliveries.lock(connection, ids(claim.claimed)))
        _, settling = blocks_touched(
            outbox, lambda connection: complete.complete_and_start(connection, endings, [], POLICY)
        )
        _, surveying = blocks_touched(outbox, lambda connection: polling.poll(connection, 15))
        return len(claim.claimed), max(claiming, locking, settling, surveying)

    for table in ("outbox", "messages", "contents", "outcomes", "suppressions"):
        outbox.sql(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    if statistics == "gathered at one row":
        outbox.accept()
        outbox.sql("INSERT INTO suppressions VALUES (1, 'first@example.org', 'gone')")
    if statistics.startswith("gathered"):
        outbox.sql("VACUUM ANALYZE")
    for _ in range(3):  # The statements are prepared, and their plans fixed, while the tables are tiny.
        outbox.accept()
        cycle()
    outbox.accept(8000, send_at=FAR_OFF)
    outbox.accept(4000, bearer=outbox.add_account("paused")[1])
    outbox.sql("UPDATE accounts SET paused_at = now(), pause_reason = 'test' WHERE name = 'paused'")
    outbox.add_stream("stalled", priority="high", route=["elsewhere"])
    outbox.add_stream("digests", priority="low")
    outbox.accept(3000, stream="stalled"), outbox.accept(2000, stream="digests"), outbox.accept(3000)
    outbox.sql("INSERT INTO suppressions SELECT 1, n || '@a.io', repeat('gone ', 200) FROM generate_series(1, 2000) n")
    if statistics == "fresh":
        outbox.sql("ANALYZE")
    cycle()

    claimed, blocks = cycle()

    assert claimed == 5
    assert blocks < 200  # The outbox alone has over 250.


def test_a_scopes_history_has_an_index_that_a_look_up_by_id_cannot_use(outbox):
    outbox.sql("SET enable_seqscan = off; ALTER TABLE messages DROP CONSTRAINT messages_pkey")
    by_scope = outbox.sql("EXPLAIN SELECT * FROM messages WHERE scope_id = 1 ORDER BY id DESC LIMIT 5")
    by_id = outbox.sql("EXPLAIN SELECT * FROM messages WHERE id = '01a2d6c7-2850-7db9-824f-ea0556f196d7'")
    assert ("messages_of_scope" in str(by_scope), "messages_of_scope" in str(by_id)) == (True, False)
