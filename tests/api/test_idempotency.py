"""Every row of the response table, checked against the rows that it leaves."""

import json

from tests.support.quotas import extend_quota_windows
from tests.support.site import MESSAGE, new_key
from tests.support.waiting import wait_until

TABLES = ("receipts", "messages", "contents", "outbox", "audit")


def row_counts(site):
    return [site.count(table) for table in TABLES]


def verdict(response):
    assert response.headers["Content-Type"] == "application/problem+json"
    problem = response.json()
    assert (problem["status"], problem["request_id"]) == (response.status_code, response.headers["Request-Id"])
    return response.status_code, problem["code"], problem["outcome"]


def test_a_replay_repeats_the_first_answer_however_its_json_is_spelled(site):
    key = new_key()
    first = site.post({"subject": "Café", "text": "a"}, key)
    replay = site.post(b'{ "text" : "\\u0061",\r\n "subject": "Caf\\u00e9" }', f'"{key}"')

    assert first.json().keys() == {"id", "notification_id", "version", "accepted_at", "outcome"}
    assert (first.status_code, replay.status_code, first.json()["outcome"]) == (201, 201, "accepted")
    assert replay.content == first.content == site.get(f"/v1/receipts/{key}").content
    assert [one.headers["Idempotency-Replayed"] for one in (first, replay)] == ["false", "true"]
    assert replay.headers["Location"] == first.headers["Location"] == f"/v1/messages/{first.json()['id']}"
    assert replay.headers["ETag"] == first.headers["ETag"]
    assert replay.headers["Request-Id"] != first.headers["Request-Id"]
    assert row_counts(site) == [1] * 5


def test_another_payload_under_the_same_key_is_a_conflict(site):
    key, body = new_key(), {"to": ["a@example.org", "b@example.org"], "text": "Café"}
    site.post(body, key)
    others = [
        body | {"text": "Café "},
        body | {"text": "Cafe\u0301"},
        body | {"to": ["b@example.org", "a@example.org"]},
        body | {"priority": "normal"},
    ]
    for other in others:
        assert verdict(site.post(other, key)) == (409, "IDEMPOTENCY_CONFLICT", "payload_mismatch")
    assert row_counts(site) == [1] * 5


def test_a_missing_or_malformed_key_is_rejected(site):
    rejected = (400, "INVALID_IDEMPOTENCY_KEY", "rejected")
    assert verdict(site.request("POST", "/v1/messages", json=MESSAGE)) == rejected
    for key in ("x" * 15, "x" * 129, "has a space 0123456789", '"half-quoted-0123456789'):
        assert verdict(site.post(key=key)) == rejected
    assert [site.post(key=key).status_code for key in ("x" * 16, "x" * 128)] == [201, 201]


def test_a_rejection_never_uses_up_the_key(site):
    key = new_key()
    assert verdict(site.post(b"{", key)) == (400, "INVALID_JSON", "rejected")
    assert verdict(site.post({"to": "nobody", "text": "a"}, key)) == (422, "INVALID_FIELD", "rejected")
    assert verdict(site.post(MESSAGE | {"from": "boss@example.com"}, key)) == (403, "FORBIDDEN", "rejected")
    assert verdict(site.post(MESSAGE | {"expires_at": "2001-01-01T00:00:00Z"}, key))[0] == 422
    assert verdict(site.post(MESSAGE, key, bearer="obx_wrong")) == (401, "UNAUTHORIZED", "rejected")
    assert row_counts(site) == [0] * 5
    assert site.post(MESSAGE, key).headers["Idempotency-Replayed"] == "false"


def test_a_retry_replays_whatever_has_changed_since(site):
    site.update_account(allowed_senders=["example.net"])
    key, body = new_key(), {"from": "Billing <billing@example.net>", "text": "a"}
    first = site.post(body, key)
    site.update_account(allowed_senders=[], notify=[], daily_quota=1)

    assert site.post(body, key).content == first.content
    assert site.post(body).status_code == 403
    assert site.post({"text": "a"}).json()["errors"][0]["field"] == "to"


def test_the_same_key_is_separate_and_hidden_in_each_account_client_and_user(site):
    key = "invoice-run-0000042"
    tokens = [site.token(user) for user in ("ada", "bo")]
    keys = [site.key, site.add_key(client="billing")[1], site.add_account("other", notify=["o@example.org"])[1]]

    receipts = []
    for bearer in keys + tokens:
        assert site.get(f"/v1/receipts/{key}", bearer=bearer).status_code == 404
        receipts.append(site.post({"text": "a"}, key, bearer=bearer).json())

    assert len({receipt["notification_id"] for receipt in receipts}) == site.count("messages") == 5
    for bearer, own in zip(keys, receipts, strict=False):
        assert [one["id"] for one in site.get("/v1/messages", bearer=bearer).json()["messages"]] == [own["id"]]
        for path in (f"/v1/messages/{other['id']}" for other in receipts if other != own):
            calls = [("GET", path), ("DELETE", path), ("POST", f"{path}/cancel")]
            assert [site.request(*call, bearer=bearer).status_code for call in calls] == [404] * 3
    assert site.count("outbox") == 5


def test_rotating_a_key_keeps_the_scope(site):
    key = new_key()
    first = site.post(key=key)
    _, rotated = site.add_key()
    site.cli("keys", "revoke", site.key_id)

    assert site.post(key=key, bearer=rotated).content == first.content


def test_the_clock_ends_the_window_and_retries_do_not_extend_it(site):
    site.start_api(receipt_seconds=3600)
    key = new_key()
    receipt = site.post(key=key).json()
    site.post(key=key)
    assert site.count("receipts WHERE expires_at = accepted_at + interval '1 hour'") == 1

    for ending in ("expires_at = now()", "fingerprint = NULL"):
        site.sql(f"UPDATE receipts SET {ending}")
        for response in (site.post(key=key), site.post({"text": "other"}, key), site.get(f"/v1/receipts/{key}")):
            assert verdict(response) == (409, "IDEMPOTENCY_EXPIRED", "key_expired")
            assert response.json()["id"] == receipt["id"]
    assert row_counts(site) == [1] * 5


def test_retries_across_the_end_of_the_window_go_from_replay_to_expired_and_never_to_new(site):
    site.start_api(receipt_seconds=0.5)
    key, statuses = new_key(), []
    wait_until(lambda: statuses.append(site.post(key=key).status_code) or statuses[-2:] == [409, 409])
    assert statuses == sorted(statuses)
    assert set(statuses) == {201, 409}
    assert site.count("messages") == 1


def test_a_fingerprint_of_an_unknown_version_is_neither_a_replay_nor_a_conflict(site):
    key = new_key()
    receipt = site.post(key=key).json()
    site.sql("UPDATE receipts SET fingerprint = set_byte(fingerprint, 0, 9)")

    assert verdict(site.post(key=key)) == (503, "UNAVAILABLE", "outcome_unconfirmed")
    assert site.get(f"/v1/receipts/{key}").json() == receipt
    assert row_counts(site) == [1] * 5


def test_a_missing_receipt_is_not_called_a_rejection(site):
    assert verdict(site.get(f"/v1/receipts/{new_key()}")) == (404, "RECEIPT_NOT_FOUND", "outcome_unconfirmed")


def test_the_notification_id_survives_the_loss_of_its_receipt(site):
    key = new_key()
    first = site.post(key=key).json()
    site.sql(f"TRUNCATE {', '.join(TABLES)}")
    assert site.post(key=key).json()["notification_id"] == first["notification_id"]


def test_a_quota_counts_new_messages_only(site):
    site.update_account(daily_quota=2)
    key = new_key()
    assert site.post(key=key).status_code == 201
    assert site.count("meters WHERE resets_at = date_trunc('day', resets_at, 'UTC') AND resets_at <= now() + '24h'")
    extend_quota_windows(site)
    assert [site.post(key=one).status_code for one in (key, key, new_key())] == [201] * 3

    over = site.post()

    assert verdict(over) == (429, "QUOTA_EXCEEDED", "rejected")
    [window] = site.sql("SELECT resets_at - now() AS remaining FROM meters")
    assert 0 <= int(over.headers["Retry-After"]) - window["remaining"].total_seconds() < 60
    assert site.post(key=key).status_code == 201
    site.sql("UPDATE meters SET resets_at = resets_at - interval '48 hours'")
    assert site.post().status_code == 201


def test_batch_items_have_their_own_results_and_share_the_scope_of_single_posts(site):
    site.update_account(daily_quota=3)
    old, new, twice = new_key(), new_key(), new_key()
    receipt = site.post(key=old).json()
    extend_quota_windows(site)
    items = [
        (old, MESSAGE),
        (new, MESSAGE),
        ("short", MESSAGE),
        (new_key(), {"text": 5}),
        (new_key(), None),
        (twice, MESSAGE),
        (twice, MESSAGE),
        (twice, {"text": "other"}),
        (new_key(), MESSAGE),
    ]
    body = {"items": [{"idempotency_key": key, "message": message} for key, message in items]}

    results = site.request("POST", "/v1/messages/batch", json=body).json()["results"]

    assert [result["status"] for result in results] == [201, 201, 400, 422, 422, 201, 201, 409, 429]
    assert [result["replayed"] for result in results if result["status"] == 201] == [True, False, False, True]
    assert (results[0]["receipt"], results[5]["receipt"]) == (receipt, results[6]["receipt"])
    assert results[3]["problem"]["errors"] == [{"field": "text", "cause": "must be a string"}]
    assert site.post(key=new).json() == results[1]["receipt"]
    assert row_counts(site) == [3] * 5


def test_a_batch_takes_five_hundred_items_and_no_more(site):
    items = [{"idempotency_key": new_key(), "message": {"text": f"ünï {n}"}} for n in range(501)]
    assert site.request("POST", "/v1/messages/batch", json={"items": items}).json()["errors"][0]["field"] == "items"

    results = site.request("POST", "/v1/messages/batch", json={"items": items[:500]}).json()["results"]

    stored = {row["message_id"]: row["document"] for row in site.sql("SELECT message_id::text, document FROM contents")}
    assert [json.loads(stored[result["receipt"]["id"]])["text"] for result in results] == [
        f"ünï {n}" for n in range(500)
    ]
