"""The one statement that settles most posts."""

from concurrent.futures import ThreadPoolExecutor

from outboxd.config.settings import Settings
from outboxd.errors import IdempotencyConflict, IdempotencyInProgress, QuotaExceeded
from outboxd.intake.admission import parse_submission
from outboxd.intake.model import Receipt
from outboxd.services import accept, keys
from tests.support.quotas import extend_quota_windows
from tests.support.site import MESSAGE, new_key

SETTINGS = Settings(database_url="postgres://")


def submission(principal, key=None, **fields):
    return parse_submission(principal, key or new_key(), MESSAGE | fields, "request", 1)


def quickly(outbox, *submissions):
    return outbox.database.run(accept.accept_quickly, submissions, SETTINGS)


def with_quota(outbox, limit):
    """Gives the account a quota, of which one message is used."""
    outbox.update_account(daily_quota=limit)
    outbox.accept()
    extend_quota_windows(outbox)
    return outbox.principal()


def test_it_settles_replays_and_charges_a_quota_for_new_messages_only(outbox):
    caller, key = with_quota(outbox, 10), new_key()
    [first] = quickly(outbox, submission(caller, key))

    again, changed, new = quickly(
        outbox, submission(caller, key), submission(caller, key, text="other"), submission(caller)
    )

    assert (again, type(changed), type(new)) == (first, IdempotencyConflict, Receipt)
    assert outbox.sql("SELECT used FROM meters") == [{"used": 3}]


def test_it_replays_past_the_quota_but_not_for_a_revoked_key(outbox):
    caller, key = with_quota(outbox, 2), new_key()
    [first] = quickly(outbox, submission(caller, key))

    again, new = quickly(outbox, submission(caller, key), submission(caller))
    assert (again, type(new)) == (first, IdempotencyInProgress)

    outbox.database.run(keys.revoke, "test", caller.credential_id)
    assert type(quickly(outbox, submission(caller, key))[0]) is IdempotencyInProgress


def test_racing_writers_use_all_of_a_quota_and_no_more(outbox):
    caller = with_quota(outbox, 200)

    def post(size):
        batch = [submission(caller) for _ in range(size)]
        results = quickly(outbox, *batch)
        return results if type(results[0]) is Receipt else outbox.database.run(accept.accept, batch, SETTINGS)

    with ThreadPoolExecutor(6) as pool:
        results = [type(one) for batch in pool.map(post, [1, 3, 7] * 25) for one in batch]

    assert (results.count(Receipt), results.count(QuotaExceeded)) == (199, 76)
    assert (outbox.count("messages"), outbox.sql("SELECT used FROM meters")) == (200, [{"used": 200}])
