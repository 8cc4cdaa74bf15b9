import asyncio
import inspect
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from outboxd_client import ApiError, AsyncClient, Budget, Client, attachment, key_from_name
from tests.client.callers import QUICK
from tests.support.waiting import wait_until

HELLO = {"text": "Hello"}
KEY = "order-1042.receipt"


def test_a_process_killed_after_the_commit_is_resumed_without_a_second_message(shop, drafts, tmp_path):
    program = """
import sys
from outboxd_client import Budget, Client, SqliteDrafts
url, key, path = sys.argv[1:]
budget = Budget(deadline=1e6, backoff_base=1e5, backoff_cap=1e5)
Client(url, key, drafts=SqliteDrafts(path), budget=budget).send({"text": "Hello"})
"""
    shop.lose_replies(shop.key)
    with subprocess.Popen([sys.executable, "-c", program, shop.url, shop.key, tmp_path / "drafts.db"]) as process:
        try:
            stored = wait_until(shop.messages)
        finally:
            process.kill()

    with Client(shop.url, "a-wrong-key", drafts=drafts) as client:
        assert [(result.state, result.reason) for result in client.resume()] == [("unconfirmed", "refused")]
    with Client(shop.site.api.url, shop.key, drafts=drafts) as client:
        assert {result.key: result.receipt.id for result in client.resume()} == stored == shop.messages()
        assert client.resume() == []


async def test_many_tasks_over_failing_links_each_make_one_message(shop, drafts):
    for _ in range(15):
        shop.proxy.drop_reply(b"POST")
        shop.proxy.drop_request(b"POST")
    async with AsyncClient(shop.url, shop.key, drafts=drafts, budget=Budget(attempts=1), connections=8) as client:
        results = await asyncio.gather(*(client.send({"text": f"Number {n}"}) for n in range(100)))
        assert len(drafts.pending()) == 30
        client.budget = Budget(**QUICK)
        results += await client.resume()

    assert {result.key: result.receipt.id for result in results if result} == shop.messages()
    assert (len(shop.messages()), drafts.pending()) == (100, [])


def test_a_callers_key_replays_its_message_and_refuses_another(shop, drafts):
    with Client(shop.url, shop.key, drafts=drafts) as client:
        first, again, other = (client.send(message, key=KEY) for message in (HELLO, HELLO, {"text": "Other"}))
    assert (again.receipt, again.replayed) == (first.receipt, True)
    assert (other.state, other.problem.code) == ("rejected", "IDEMPOTENCY_CONFLICT")
    assert shop.messages() == {KEY: first.receipt.id}


@pytest.mark.parametrize("kind", [Client, AsyncClient])
async def test_a_message_can_be_looked_up_and_cancelled_and_a_token_minted(shop, drafts, kind):
    async def done(value):
        return await value if inspect.isawaitable(value) else value

    client = kind(shop.url, shop.key, drafts=drafts)
    assert await done(client.find_receipt(KEY)) is None
    receipt = (await done(client.send(HELLO, key=KEY))).receipt
    assert await done(client.find_receipt(KEY)) == receipt
    assert (await done(client.get_message(receipt.id)))["state"] == "queued"
    assert (await done(client.cancel_message(receipt.id)))["state"] == "cancelled"

    shop.expire_receipt(KEY)
    with pytest.raises(ApiError, match="IDEMPOTENCY_EXPIRED") as expired:
        await done(client.find_receipt(KEY))
    assert expired.value.problem.message_id == receipt.id
    with pytest.raises(KeyError):
        await done(client.retry(KEY))

    token = await done(client.mint_token("ada", reply_to="ada@example.org", expires_in=60))
    assert token.expires_at > datetime.now(UTC)
    assert token.token not in repr(token)
    assert shop.site.post(HELLO, bearer=token.token).status_code == 201
    await done(client.close() if kind is Client else client.aclose())


def test_an_attachment_reaches_the_relay_byte_for_byte(site, relay, drafts):
    content = bytes(range(256)) * 40
    site.start_worker(wait=False)
    with Client(site.api.url, site.key, drafts=drafts) as client:
        assert client.send({"to": "ada@example.org", "text": "Hi", "attachments": [attachment("a.bin", content)]})
    (copy,) = wait_until(lambda: relay.copies)
    (part,) = copy.message.iter_attachments()
    assert (part.get_filename(), part.get_content()) == ("a.bin", content)


@pytest.mark.parametrize("name", ["order-1042", "welcome/123"])
def test_the_apis_refusal_points_to_the_helpers(shop, name):
    refusal = shop.site.post(key=name, bearer=shop.key)
    assert refusal.status_code == 400
    assert all(word in refusal.json()["detail"] for word in ("SHA-256", "key_from_name", "keyFromName"))
    assert shop.site.post(key=key_from_name(name), bearer=shop.key).status_code == 201
