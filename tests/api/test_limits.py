"""The API's limits on queued messages, on memory, and on the time that a body may take."""

import contextlib
import http.client
import json
import os
import select
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from outboxd_cli.local.ports import HOST
from tests.support.site import MESSAGE, new_key
from tests.support.waiting import wait_until

MIB = 1024 * 1024
MAX_BODY, MEMORY_BUDGET = 40 * MIB, 200 * MIB
MAX_QUEUED, MAX_BATCH = 10_000, 500

# The one use of the server's internals, since the real limit is 300 s. Python runs this as the API process starts.
SHORTEN_BODY_TIMEOUT = "from outboxd_api.http import bodies; bodies.READ_SECONDS = 0.5"


@pytest.fixture
def start_upload(site):
    """A function that announces a body of `length` bytes, sends only `part`, and returns the open connection."""
    with contextlib.ExitStack() as connections:

        def start(part, length, key=None):
            connection = http.client.HTTPConnection(HOST, site.api.port, timeout=20)
            connections.callback(connection.close)
            headers = {"Authorization": f"Bearer {site.key}", "Idempotency-Key": key or new_key()}
            headers |= {"Content-Type": "application/json", "Content-Length": str(length)}
            connection.request("POST", "/v1/messages", part, headers)
            return connection

        yield start


def summary(status, problem):
    return status, problem["code"], problem["outcome"]


def test_a_full_queue_answers_503_at_once_and_stores_only_what_it_confirms(site, database_link):
    site.start_api(database_url=database_link.route(site.database_url))

    def post_batch():
        items = [{"idempotency_key": new_key(), "message": {"text": "stuck"}} for _ in range(MAX_BATCH)]
        return site.request("POST", "/v1/messages/batch", json={"items": items}).json()["results"]

    count = MAX_QUEUED // MAX_BATCH + 4  # Each writer takes one batch off the queue.
    held_writes = [database_link.hold(b"stuck") for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        batches = [pool.submit(post_batch) for _ in range(count)]
        first_answered = next(as_completed(batches)).result()
        single = site.post()
        for write in held_writes:
            write.release()

    assert {result["status"] for result in first_answered} == {503}
    assert single.status_code == 201
    confirmed = sum(result["status"] == 201 for batch in batches for result in batch.result())
    assert site.count("messages") - 1 == confirmed > 0


def test_uploads_past_the_memory_budget_get_503_while_small_mail_is_accepted(site, start_upload):
    all_but_a_byte = b" " * (MAX_BODY - 1)
    uploads = [start_upload(all_but_a_byte, MAX_BODY) for _ in range(MEMORY_BUDGET // MAX_BODY + 1)]

    [refused] = wait_until(lambda: [upload for upload in uploads if select.select([upload.sock], [], [], 0)[0]])

    response = refused.getresponse()
    problem = json.load(response)
    assert summary(response.status, problem) == (503, "UNAVAILABLE", "outcome_unconfirmed")
    assert ("Too many large requests" in problem["detail"], response.headers["Retry-After"]) == (True, "1")
    assert site.post().status_code == 201

    for upload in uploads:
        upload.close()
    large = json.dumps(MESSAGE).encode().ljust(2 * MIB)
    wait_until(lambda: site.post(large).status_code == 201)
    assert site.count("messages") == 2


def test_a_body_that_stalls_gets_408_and_leaves_its_key_unused(site, start_upload, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SHORTEN_BODY_TIMEOUT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    key, body = new_key(), json.dumps(MESSAGE).encode()

    response = start_upload(body[:-1], len(body), key).getresponse()

    assert summary(response.status, json.load(response)) == (408, "REQUEST_TIMEOUT", "rejected")
    assert site.count("receipts") == 0
    assert site.post(body, key).headers["Idempotency-Replayed"] == "false"
