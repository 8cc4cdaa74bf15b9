"""The same calls against the real server and the fake, so that the fake cannot drift from it."""

import inspect
from datetime import timedelta, timezone

import pytest

from outboxd.services import streams
from outboxd_client import ApiError, AsyncClient, Budget, Client, MemoryDrafts, calls
from outboxd_client.testing import AsyncFakeClient, FakeClient
from tests.client.callers import NO_AUTHORITIES

KEY = "order-1042.receipt"
HELLO = {"to": "Ada <ada@example.org>", "text": "Hello"}


class Awaited:
    """Gives a sync or async client one face: every call is awaited, and a listing is a list."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        async def call(*arguments, **options):
            value = getattr(self.client, name)(*arguments, **options)
            if inspect.isasyncgen(value):
                return [item async for item in value]
            if inspect.isgenerator(value):
                return list(value)
            return await value if inspect.isawaitable(value) else value

        return call


@pytest.fixture(params=[Client, AsyncClient, FakeClient, AsyncFakeClient])
async def client(request, monkeypatch):
    monkeypatch.setattr(calls, "PAGE_SIZE", 2)
    if request.param in (FakeClient, AsyncFakeClient):
        client = request.param()
        client.lose_next_reply = client.server.lose_next_reply
    else:
        shop = request.getfixturevalue("shop")
        shop.site.database.run(streams.create, "test", shop.name, "newsletter", {})
        options = {"drafts": MemoryDrafts(), "budget": Budget(attempts=1), "ssl_context": NO_AUTHORITIES}
        client = request.param(shop.url, shop.key, **options)
        client.lose_next_reply = lambda: shop.proxy.drop_reply(b"POST")
    yield Awaited(client)
    await client.aclose() if isinstance(client, AsyncClient) else client.close()


async def test_keys_replay_and_conflict(client):
    assert await client.find_receipt(KEY) is None
    await client.lose_next_reply()
    assert (await client.send(HELLO, key=KEY)).state == "unconfirmed"
    (again,) = await client.resume()
    assert (again.replayed, again.receipt) == (True, await client.find_receipt(KEY))

    other, empty, new = await client.send_batch([{"text": "Other"}, {}, HELLO], keys=[KEY, KEY + "1", KEY + "2"])
    assert (other.problem.code, empty.problem.code, new.replayed) == ("IDEMPOTENCY_CONFLICT", "INVALID_FIELD", False)
    assert (await client.mint_token("ada")).expires_at > again.receipt.accepted_at


async def test_messages_are_listed_over_pages_by_each_filter(client):
    messages = [{"to": f"user+{n}@example.org", "text": "Hi", "metadata": {"half": f"a&b:{n % 2}"}} for n in range(5)]
    receipts = [(await client.send(message)).receipt for message in messages]
    await client.cancel_message(receipts[1].id)

    async def listed(**filters):
        ids = [receipt.id for receipt in receipts]
        return [ids.index(message["id"]) for message in await client.list_messages(**filters)]

    assert await listed() == await listed(state=["queued", "cancelled"], since=None) == [4, 3, 2, 1, 0]
    assert await listed(state="cancelled") == [1]
    assert await listed(recipient="User+3@example.org") == [3]
    assert await listed(metadata={"half": "a&b:0"}) == [4, 2, 0]
    an_hour_on = (receipts[0].accepted_at + timedelta(hours=1)).astimezone(timezone(timedelta(hours=5)))
    assert (await listed(since=an_hour_on), len(await listed(until=an_hour_on))) == ([], 5)
    with pytest.raises(TypeError, match="recipient"):
        await listed(to="user+3@example.org")


async def test_a_message_is_shown_and_found_with_its_stream(client):
    receipt, _ = [(await client.send(message)).receipt for message in (HELLO | {"stream": "newsletter"}, HELLO)]
    [listed] = await client.list_messages(stream="newsletter")
    assert (listed["id"], listed["stream"]) == (receipt.id, "newsletter")


async def test_erasing_cancels_and_keeps_the_history(client):
    receipt = (await client.send(HELLO)).receipt
    assert await client.erase_message(receipt.id) is None
    message = await client.get_message(receipt.id)
    assert (message["state"], bool(message["erased_at"])) == ("cancelled", True)
    assert [(to["address"], to["state"]) for to in message["recipients"]] == [("ada@example.org", "cancelled")]
    with pytest.raises(ApiError, match="NOT_FOUND"):
        await client.erase_message(receipt.notification_id)


async def test_suppressions_are_added_found_listed_and_removed(client):
    addresses = ["a+b@example.org", "c/d?e@example.org", "f%41@example.org"]
    added = [await client.add_suppression(address.upper(), cause="asked") for address in addresses]
    assert [(entry.address, entry.cause) for entry in added] == [(address, "asked") for address in addresses]
    assert await client.list_suppressions() == added
    for address, entry in zip(addresses, added, strict=True):
        assert await client.find_suppression(address) == await client.add_suppression(address) == entry
        await client.remove_suppression(address)
        assert await client.find_suppression(address) is None


async def test_a_suppression_can_be_for_one_stream(client):
    entry = await client.add_suppression("ada@example.org", stream="newsletter")
    assert await client.find_suppression("ada@example.org") is None
    assert await client.find_suppression("ada@example.org", stream="newsletter") == entry
    everything = await client.add_suppression("ada@example.org")
    assert (entry.stream, await client.list_suppressions(stream="-")) == ("newsletter", [everything])
    await client.remove_suppression("ada@example.org", stream="-")
    assert await client.list_suppressions() == [entry]
    await client.remove_suppression("ada@example.org")
    assert await client.list_suppressions() == []


def test_the_fake_shows_what_it_accepted_and_rejects_on_request():
    client = FakeClient()
    client.server.reject_next("QUOTA_EXCEEDED", status=429)
    rejected = client.send(HELLO, key=KEY)
    assert (rejected.state, rejected.problem.code, client.server.messages) == ("rejected", "QUOTA_EXCEEDED", [])
    assert client.send(HELLO, key=KEY)
    assert FakeClient(client.server).send(HELLO, key=KEY).replayed
    assert client.server.messages == [HELLO]
