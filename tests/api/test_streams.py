"""Posting to a stream: its priority, its quota, and streams that come and go."""

import base64

from outboxd.services import streams
from tests.support.quotas import extend_quota_windows
from tests.support.site import MESSAGE, new_key


def post(site, key=None, bearer=None, **fields):
    return site.post(MESSAGE | fields, key, bearer=bearer)


def test_a_change_to_a_stream_applies_to_the_next_post_and_a_retry_outlives_the_stream(site):
    def seen(**fields):
        message = site.message(site.send(**fields))
        return message["stream"], message["priority"]

    site.add_account("other"), site.add_stream("digests", "other")
    refused = post(site, stream="digests")
    assert (refused.status_code, refused.json()["errors"][0]["field"]) == (422, "stream")
    assert "no stream named digests" in refused.json()["detail"]

    site.add_stream("digests", priority="low")
    assert seen(stream=" Digests ") == seen(stream="digests", priority="") == ("digests", "low")
    assert seen(stream="digests", priority="normal") == ("digests", "normal")
    assert seen(stream="") == seen(stream=None) == (None, "normal")
    site.database.run(streams.update, "test", "acme", "digests", {"priority": "high"})
    raw = base64.b64encode(b"To: ada@example.org\r\nX-Outboxd-Stream: digests\r\n\r\nHello\r\n").decode()
    assert seen(raw=raw, text=None, subject=None) == ("digests", "high")

    first = post(site, key := new_key(), stream="digests")
    site.database.run(streams.delete, "test", "acme", "digests")
    assert (post(site, stream="digests").status_code, post(site, key, stream="digests").json()) == (422, first.json())
    assert post(site, key).status_code == 409
    assert len(site.get("/v1/messages", params={"stream": "Digests"}).json()["messages"]) == 5
    assert [site.get("/v1/messages?stream=a%00").status_code, post(site, stream="a\0").status_code] == [422, 422]


def test_a_stream_with_a_quota_spends_only_its_own_and_a_browser_cannot_reach_it(site):
    site.update_account(daily_quota=3)
    site.add_stream("bulk", daily_quota=5), site.add_stream("receipts")
    site.send(stream="bulk"), site.send(stream="receipts")
    extend_quota_windows(site)

    items = [{"idempotency_key": new_key(), "message": MESSAGE | {"stream": one}} for one in ["bulk"] * 6 + [None]]
    results = site.request("POST", "/v1/messages/batch", json={"items": items}).json()["results"]

    assert [one["status"] for one in results] == [201] * 4 + [429, 429, 201]
    assert "5 messages a day for the stream bulk" in results[4]["problem"]["detail"]
    assert [post(site, stream=one).status_code for one in ("receipts", "receipts", None)] == [201, 429, 429]
    site.database.run(streams.update, "test", "acme", "bulk", {"daily_quota": 6})
    token = site.token("ada")
    assert site.post({"text": "Help", "stream": "bulk"}, bearer=token).status_code == 403
    assert [post(site, stream="bulk").status_code for _ in range(2)] == [201, 429]
