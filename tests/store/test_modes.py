import pytest

from outboxd.store.reports import overview


def test_a_function_runs_in_the_mode_that_it_declares_and_in_no_other(outbox):
    outbox.accept(2)
    assert [queue.size for queue in outbox.database.run(overview.queues)] == [2]
    with pytest.raises(RuntimeError, match="queues was called in a transaction of the wrong mode"):
        outbox.database.run(lambda connection: overview.queues(connection))
