"""The admin API and the console show a list that only a worker has."""

from outboxd.store.queue import workers
from outboxd.store.queue.workers import Heartbeat
from tests.support.site import new_key


def test_a_workers_list_is_shown(night, console, as_admin):
    night.database.run(workers.register, Heartbeat(new_key(), "staging", "1", False, 0, {}, ["@example.com"]))
    found = as_admin.get("/v1/status").json()
    assert (found["level"], found["allow_recipients"]["entries"]) == ("ok", ["@example.com"])
    console.reload()
    assert "allows mail to only @example.com" in console.inner_text("main")
