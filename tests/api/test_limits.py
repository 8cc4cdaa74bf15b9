"""The API's limits. Past each, the caller is refused and another account's posts are accepted."""

import contextlib
import http.client
import json
import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from outboxd_cli.local.ports import HOST
from tests.support.site import MESSAGE, new_key
from tests.support.waiting import wait_until

MIB = 1024 * 1024
MAX_BODY = 40 * MIB
MAX_BATCHES = 4 + 128  # Under way, and waiting.

# The real limits are too long to wait for. Python runs this as the API process starts.
SHORTEN_TIMEOUTS = """
from outboxd_api.http import bodies, connections
bodies.STALL_SECONDS = connections.HEAD_SECONDS = 2
"""
FEW_FILES = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"


@pytest.fixture
def at_start(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return (tmp_path / "sitecustomize.py").write_text


@pytest.fixture
def other(site):
    """Another account's key."""
    return site.add_account("other")[1]


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def start_upload(site, closing):
    """A function that announces a body of `length` bytes, sends only `part`, and returns the open connection."""

    def start(part, length, key=None, bearer=None, path="/v1/messages"):
        connection = closing(http.client.HTTPConnection(HOST, site.api.port, timeout=20))
        headers = {"Authorization": f"Bearer {bearer or site.key}", "Idempotency-Key": key or new_key()}
        connection.request("POST", path, part, headers | {"Content-Length": str(length)})
        return connection

    return start


@pytest.fixture
def connect(site, closing):
    return lambda: closing(socket.create_connection((HOST, site.api.port), timeout=20))


def first_answer(uploads):
    response = wait_until(lambda: [one for one in uploads if select.select([one.sock], [], [], 0)[0]])[0].getresponse()
    assert response.headers["Retry-After"] == "1"
    return summary(response.status, json.load(response))


def read_until_closed(link):
    with contextlib.suppress(ConnectionError):
        while link.recv(65536):
            pass


def summary(status, problem):
    return status, problem["code"], problem["outcome"]


def test_batches_past_the_limit_get_429_and_hold_up_no_single_post(site, database_link, start_upload):
    site.start_api(database_url=database_link.route(site.database_url))
    held_writes = [database_link.hold(b"stuck") for _ in range(2)]

    def start_batch():
        items = [{"idempotency_key": new_key(), "message": {"text": "stuck"}} for _ in range(2)]
        body = json.dumps({"items": items})
        return start_upload(body, len(body), path="/v1/messages/batch")

    batches = []
    for write in held_writes:
        batches.append(start_batch())
        wait_until(lambda write=write: write.fired)
    batches += [start_batch() for _ in range(MAX_BATCHES - 1)]
    [refused] = wait_until(lambda: [one for one in batches if select.select([one.sock], [], [], 0)[0]])
    assert first_answer([refused]) == (429, "TOO_MANY_REQUESTS", "outcome_unconfirmed")
    assert site.post().status_code == 201
    for write in held_writes:
        write.release()

    confirmed = sum(one.getresponse().status == 200 for one in batches if one is not refused)
    assert site.count("messages") - 1 == 2 * confirmed > 0


def test_stalled_uploads_use_up_only_their_callers_share(site, other, start_upload):
    site.start_api(provider_events={"main": {"kind": "resend", "secret": f"whsec_{'a' * 32}"}})
    token, neighbour = (site.token(user) for user in "ab")
    large, medium = (json.dumps({"text": "a"}).encode().ljust(size) for size in (2 * MIB, 100_000))
    too_many = (429, "TOO_MANY_REQUESTS", "outcome_unconfirmed")

    with_key = [start_upload(b" ", MAX_BODY) for _ in range(7)]
    assert first_answer(with_key) == too_many
    assert first_answer([start_upload(b" ", 128 * 1024, bearer=token) for _ in range(7)]) == too_many
    assert first_answer([start_upload(b" ", MIB, path="/v1/events/main") for _ in range(49)]) == too_many

    site.update_account("other", notify=["team@example.org"])
    posts = [(large, other), (medium, other), (medium, site.key), (medium, neighbour)]
    assert [site.post(body, bearer=bearer).status_code for body, bearer in posts] == [201] * 4
    for upload in with_key:
        upload.close()
    wait_until(lambda: site.post(large).status_code == 201)

    # Many accounts together still cannot have more than the process's memory.
    keys = [site.add_account(f"account-{number}")[1] for number in range(8)]
    assert first_answer([start_upload(b" ", MAX_BODY, bearer=key) for key in keys * 2])[0] == 503


def test_a_head_or_body_that_stalls_or_never_ends_is_cut(site, at_start, start_upload, connect):
    at_start(SHORTEN_TIMEOUTS)
    key, body = new_key(), json.dumps(MESSAGE).encode()
    uploads = [start_upload(part, len(body), key) for part in (b"", body[:-1])]
    silent, half_a_head, half_a_second_head, endless = (connect() for _ in range(4))
    half_a_head.sendall(b"GET /healthz HTTP/1.1\r\n")
    half_a_second_head.sendall(b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n")
    assert half_a_second_head.recv(1000).startswith(b"HTTP/1.1 200")
    half_a_second_head.sendall(b"GET /hea")
    endless.sendall(b"GET /healthz HTTP/1.1\r\nX-Endless: " + b"a" * 20_000)

    assert endless.recv(1000).startswith(b"HTTP/1.1 400")
    for link in (silent, half_a_head, half_a_second_head):
        read_until_closed(link)
    for response in (upload.getresponse() for upload in uploads):
        assert summary(response.status, json.load(response)) == (408, "REQUEST_TIMEOUT", "rejected")
    assert site.post(body, key).headers["Idempotency-Replayed"] == "false"


def test_silent_connections_past_the_file_limit_make_room_for_posts(site, at_start, connect, start_upload):
    at_start(FEW_FILES + "; from outboxd_api.http import connections; connections.HEAD_SECONDS = 600")
    body = json.dumps(MESSAGE).encode()
    kept_alive = start_upload(body, len(body))
    kept_alive.getresponse().read()

    silent = [connect() for _ in range(300)]

    assert start_upload(body, len(body)).getresponse().status == 201
    read_until_closed(silent[0])
    kept_alive.request("GET", "/healthz")
    assert kept_alive.getresponse().status == 200


def test_stuck_searches_and_bad_keys_leave_connections_for_others(site, other, database_link):
    site.start_api(database_url=database_link.route(site.database_url))
    receipt = site.send(other)
    searches = [database_link.hold(b"nobody@example.org") for _ in range(8)]
    with ThreadPoolExecutor(24) as pool:
        answers = [pool.submit(site.get, "/v1/messages?recipient=nobody@example.org") for _ in searches]
        wait_until(lambda: sum(search.fired for search in searches) >= 2)
        bad_keys = pool.map(lambda number: site.post(bearer=f"obx_{number}").status_code, range(50))

        assert (site.post(bearer=other).status_code, site.post().status_code) == (201, 201)
        assert site.get("/v1/messages", bearer=other).json()["messages"][-1]["id"] == receipt["id"]
        assert sum(search.fired for search in searches) == 2
        for search in searches:
            search.release()
    assert set(bad_keys) == {401}
    assert {answer.result().status_code for answer in answers} <= {200, 429}
