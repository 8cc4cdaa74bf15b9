"""Listing, cancelling and erasing."""

from tests.support.relay import Hold
from tests.support.site import MESSAGE, new_key
from tests.support.waiting import wait_until


def listed(site, **params):
    return [message["id"] for message in site.get("/v1/messages", params=params).raise_for_status().json()["messages"]]


def cancel(site, receipt):
    return site.request("POST", f"/v1/messages/{receipt['id']}/cancel")


def delete(site, receipt):
    return site.request("DELETE", f"/v1/messages/{receipt['id']}")


def test_the_cursor_walks_every_message_once_while_more_arrive(site):
    receipts = site.send_many(25)
    seen, params = [], {"limit": 10}
    while params.get("cursor", True):
        page = site.get("/v1/messages", params=params).json()
        seen += [message["id"] for message in page["messages"]]
        params["cursor"] = page["next_cursor"]
        site.send()
    assert seen == sorted((receipt["id"] for receipt in receipts), reverse=True)


def test_filters_select_by_state_recipient_metadata_and_time(site):
    first = site.send(to="A_b@example.org", metadata={"order": "7:1", "shop": "x"})
    second = site.send(to="ok@example.org", bcc="aXb@example.org", metadata={"shop": "x"})
    cancel(site, second)

    assert listed(site, state="queued") == listed(site, recipient=" a_B@Example.org") == [first["id"]]
    assert listed(site, metadata=["order:7:1", "shop:x"]) == listed(site, until=second["accepted_at"]) == [first["id"]]
    assert listed(site, state="cancelled") == listed(site, since=second["accepted_at"]) == [second["id"]]
    assert listed(site, recipient="axb@example.org") == [second["id"]]
    assert listed(site, recipient_state="pending") == [first["id"]]
    assert listed(site, state=["queued", "cancelled"]) == listed(site, metadata="shop:x") == [second["id"], first["id"]]
    assert listed(site, state="sent") == []
    for bad in ({"state": "lost"}, {"limit": 0}, {"cursor": "x"}, {"since": "today"}, {"metadata": "a:\0"}, {"x": 1}):
        response = site.get("/v1/messages", params=bad)
        assert response.status_code == 422
        assert response.json()["errors"][0]["field"].startswith(*bad)


def test_a_cancelled_message_is_never_sent_and_cancelling_is_safe_to_repeat(site, relay):
    receipt = site.send()
    first, again = cancel(site, receipt), cancel(site, receipt)
    site.start_worker()
    sent = site.send()
    site.wait_for_state(sent, "sent")

    assert first.json() == again.json() == site.message(receipt)
    assert (first.json()["state"], first.json()["recipients"][0]["state"]) == ("cancelled", "cancelled")
    assert list(relay.copies_by_id()) == [sent["notification_id"]]
    assert site.count("audit WHERE action = 'cancel'") == 1
    assert (cancel(site, sent).status_code, cancel(site, sent).json()["code"]) == (409, "WRONG_STATE")


def test_delete_cancels_and_erases_and_a_replay_recreates_nothing(site):
    key = new_key()
    receipt = site.post(MESSAGE, key).json()

    assert [delete(site, receipt).status_code for _ in range(2)] == [204, 204]

    assert site.post(MESSAGE, key).json() == receipt
    message = site.message(receipt)
    assert (message["state"], bool(message["erased_at"])) == ("cancelled", True)
    assert [site.count(table) for table in ("messages", "contents", "outbox")] == [1, 0, 0]


def test_a_message_that_is_being_sent_can_be_neither_cancelled_nor_erased(site, relay):
    relay.answer("dot", hold := Hold())
    site.start_worker()
    receipt = site.send()
    wait_until(hold.reached.is_set)
    assert site.message(receipt)["state"] == "sending"

    assert (cancel(site, receipt).status_code, delete(site, receipt).status_code) == (409, 409)

    hold.release()
    site.wait_for_state(receipt, "sent")
    assert delete(site, receipt).status_code == 204
    assert (site.message(receipt)["state"], site.count("contents")) == ("sent", 0)
