"""How callers' shares and the writers' turns are handed out."""

import asyncio
from types import SimpleNamespace

import pytest

from outboxd.errors import TooManyRequests
from outboxd.services.write_queue import WriteQueue, WriteRequest
from outboxd_api.http import shares
from outboxd_api.http.shares import Share


async def test_an_account_does_not_wait_behind_anothers_backlog():
    queue = WriteQueue()
    for account in [1] * 2000 + [2]:
        submission = SimpleNamespace(principal=SimpleNamespace(account_id=account))
        queue.put(WriteRequest([submission], 100, 0, None))
    assert 2 in [request.submissions[0].principal.account_id for request in await queue.next_batch()]


async def test_a_share_is_granted_in_order_and_survives_those_who_stop_waiting(monkeypatch):
    share = Share(2, 3, "Too many.")
    await share.take("a", 1)
    large, small = asyncio.create_task(share.take("a", 2)), asyncio.create_task(share.take("a", 1))
    await asyncio.sleep(0)
    with pytest.raises(TooManyRequests):
        await share.take("a", 1)
    await share.take("b", 5)
    assert not small.done()

    large.cancel()
    await small
    monkeypatch.setattr(shares, "WAIT_SECONDS", 0)
    with pytest.raises(TooManyRequests):
        await share.take("a", 1)
    share.give_back("a", 1)
    await share.take("a", 1)
