"""The main job, with real processes and sockets."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.proxy import Proxy
from tests.support.relay import Hold
from tests.support.scripted import once_each
from tests.support.site import MESSAGE, NOTIFY, SENDER, new_key
from tests.support.waiting import wait_until


def test_a_posted_message_arrives_with_its_notification_id(site, relay):
    site.start_worker()
    receipt = site.send()

    message = site.wait_for_state(receipt, "sent")

    [copy] = relay.copies
    assert (copy.sender, copy.recipients) == (SENDER, ["ada@example.org"])
    assert copy.message["Message-ID"] == f"<{receipt['notification_id']}@example.com>"
    assert copy.message["X-Notification-Id"] == receipt["notification_id"]
    assert copy.message.get_content().strip() == MESSAGE["text"]
    assert [(one["address"], one["state"]) for one in message["recipients"]] == [("ada@example.org", "sent")]
    [attempt] = message["attempts"]
    assert (attempt["result"], attempt["provider"], attempt["provider_message_id"]) == ("sent", "main", copy.id)
    assert site.count("outbox") == 0


def test_text_alone_is_a_whole_request(site, relay):
    site.start_worker()
    site.wait_for_state(site.post({"text": "Help"}).json(), "sent")
    assert (relay.copies[0].recipients, relay.copies[0].message["Subject"]) == ([NOTIFY], "New message")


def test_a_response_cut_after_commit_and_a_retry_give_one_message_and_one_email(site, relay):
    site.start_worker()
    key = new_key()
    with Proxy(site.api.port) as proxy:
        proxy.drop_reply(b"POST ")
        with pytest.raises(httpx.TransportError):
            site.post(key=key, url=proxy.route(site.api.url))
    [stored] = site.sql("SELECT message_id::text FROM receipts")

    retry = site.post(key=key)

    assert (retry.status_code, retry.headers["Idempotency-Replayed"]) == (201, "true")
    assert retry.json()["id"] == stored["message_id"]
    site.wait_for_state(retry.json(), "sent")
    assert (site.count("messages"), len(relay.copies)) == (1, 1)


def test_fifty_simultaneous_duplicates_over_two_processes_give_one_message(site):
    urls, key = [site.start_api().url, site.start_api().url], new_key()

    with ThreadPoolExecutor(50) as pool:
        responses = list(pool.map(lambda n: site.post(key=key, url=urls[n % 2]), range(50)))

    assert {response.status_code for response in responses} == {201}
    assert len({response.content for response in responses}) == 1
    assert [response.headers["Idempotency-Replayed"] for response in responses].count("false") == 1
    assert [site.count(table) for table in ("receipts", "messages", "contents", "outbox", "audit")] == [1] * 5


def test_four_workers_send_five_thousand_messages_once_each(site, relay):
    relay.answer("dot", hold := Hold())
    receipts = site.send_many(5000)
    workers = [site.start_worker(wait=False) for _ in range(4)]
    wait_until(lambda: hold.count == 40)
    hold.release()

    site.wait_until_drained()

    assert relay.copies_by_id() == once_each(receipts)
    assert site.states() == {"sent": 5000}
    assert all(worker.events("attempt") for worker in workers)


def test_a_killed_worker_loses_nothing_and_its_rows_move_again_long_before_their_lease_ends(site, relay):
    relay.answer("dot", hold := Hold(), times=10)
    receipts = site.send_many(100)
    victim = site.start_worker(lease_seconds=600)
    wait_until(lambda: hold.count == 10)
    site.start_worker(lease_seconds=3)

    victim.kill()

    site.wait_until_drained()
    assert relay.copies_by_id() == once_each(receipts)
    assert 10 <= site.count("attempts WHERE result = 'unknown'") <= 30


def test_logs_are_json_with_ids_and_hold_no_content_address_or_secret(site, relay):
    relay.password = "relay-secret-marker"
    relay.answer("rcpt", "550 5.1.1 <gone-marker@example.org> does not exist", to="gone-marker@example.org")
    worker = site.start_worker(providers={"main": relay.settings()})
    key = "key-marker-0123456789"
    response = site.post({"to": ["to-marker@example.org", "gone-marker@example.org"], "text": "body-marker"}, key)
    receipt = response.json()
    site.wait_for_state(receipt, "partial")
    site.get(f"/v1/receipts/{key}")
    site.post({"to": "bad-marker", "text": "body-marker"})
    assert (worker.stop(), site.api.stop()) == (0, 0)

    ids = {"message_id": receipt["id"], "notification_id": receipt["notification_id"]}
    assert site.api.events("request")[0].items() >= (ids | {"request_id": response.headers["Request-Id"]}).items()
    assert worker.events("attempt")[0].items() >= ids.items()
    for process in (worker, site.api):
        assert len(process.events()) == len(process.output.splitlines())
        assert "marker" not in process.output
        assert site.key not in process.output
