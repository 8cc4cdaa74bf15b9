"""One-click unsubscribe, from the header on a mail to the page and the webhook."""

import base64
import uuid

import pytest
from playwright.sync_api import expect

from outboxd.oncall.context import AdminContext
from outboxd.oncall.people import erasure
from outboxd.services import streams
from outboxd_cli.local.ports import HOST, free_port
from tests.jobs.steps import prune, queued_events, subscribe
from tests.oncall.browsing import reverse_proxy
from tests.support.relay import Relay
from tests.support.site import MESSAGE, SENDER

ONE_CLICK = {"List-Unsubscribe": "One-Click"}


@pytest.fixture(scope="module")
def shop(open_site):
    """Its public URL is that of a proxy, which serves the API under /mail."""
    port = free_port()
    with Relay() as relay, reverse_proxy(f"http://{HOST}:{port}", "/mail") as (public_url, strays):
        site = open_site(providers={"main": relay.settings()})
        site.relay, site.public_url, site.strays = relay, public_url, strays
        site.database.run(streams.create, "test", "acme", "digest", {"unsubscribe": True})
        site.database.run(streams.create, "test", "acme", "receipts", {})
        subscribe(site)
        site.start_worker("--no-jobs", wait=False, public_url="https://elsewhere.example")
        site.start_api(port=port, public_url=f"{public_url}/")
        yield site


@pytest.fixture
def address():
    return f"{uuid.uuid4().hex}@example.org"


def send_digest(shop, address, **fields):
    """Returns the receipt, and the link that the relay got."""
    receipt = shop.send(to=f"Ada <{address.upper()}>", stream="digest", **fields)
    shop.wait_for_state(receipt, "sent")
    mail = shop.relay.copies[-1].message
    assert mail["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    [header] = mail.get_all("List-Unsubscribe")
    assert header.startswith(f"<{shop.public_url}/unsubscribe/")
    return receipt, header.strip("<>")


def entries(shop, address):
    found = shop.get("/v1/suppressions", params={"address": address}).json()["suppressions"]
    return [(entry["stream"], entry["cause"]) for entry in found]


def webhooks(shop, receipt):
    told = [event["data"] for event in queued_events(shop) if event["type"] == "email.unsubscribed"]
    return [data for data in told if data["message_id"] == receipt["id"]]


def test_a_mailbox_provider_stops_one_stream_with_one_post(shop, address):
    receipt, link = send_digest(shop, address, metadata={"user": "7"})
    waiting = shop.send(to=address, stream="digest", send_at="2100-01-01T00:00:00Z")
    token = link.rpartition("/")[2]
    for path in (f"/unsubscribe/{token}", f"/mail/unsubscribe/{token}"):  # Not every proxy strips its prefix.
        for method in ("GET", "HEAD"):
            page = shop.http.request(method, shop.api.url + path)
            assert (page.status_code, page.headers["Referrer-Policy"]) == (200, "no-referrer")
    assert entries(shop, address) == []

    for form in ({"data": ONE_CLICK}, {"files": {"List-Unsubscribe": (None, "One-Click")}}):
        answer = shop.http.post(link, **form)
        assert (answer.status_code, "set-cookie" in answer.headers) == (200, False)

    assert entries(shop, address) == [("digest", "unsubscribed")]
    [told] = webhooks(shop, receipt)
    assert (told["stream"], told["recipient"].lower(), told["metadata"]) == ("digest", address, {"user": "7"})
    assert shop.count("audit WHERE action = 'unsubscribe' AND message_id = %s", receipt["id"]) == 1
    shop.sql("UPDATE outbox SET due_at = now()")
    assert shop.wait_for_state(waiting, "failed")["recipients"][0]["cause"] == "suppressed: unsubscribed"
    for stream in ("receipts", None):
        shop.wait_for_state(shop.send(to=address, stream=stream), "sent")
        assert "List-Unsubscribe" not in shop.relay.copies[-1].message
    assert token not in "".join(process.output for process in shop.processes)

    shop.request("DELETE", f"/v1/suppressions/{address}?stream=digest")
    send_digest(shop, address)


def test_a_person_unsubscribes_from_raw_mail_by_keyboard_on_a_phone(shop, address, page):
    raw = f"From: {SENDER}\r\nList-Unsubscribe: <mailto:{SENDER}>\r\n\r\nNews.\r\n".encode()
    _, link = send_digest(shop, address, raw=base64.b64encode(raw).decode(), subject=None, text=None)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 320, "height": 500})
    page.goto(link)
    expect(page.get_by_role("main").get_by_role("heading")).to_have_text("Unsubscribe from “digest”?")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert entries(shop, address) == []
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Unsubscribe")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page).to_have_title("You are unsubscribed")
    assert (entries(shop, address), complaints, shop.strays) == ([("digest", "unsubscribed")], [], [])
    assert page.goto(link[:-5]).status == 404
    expect(page.get_by_role("heading")).to_have_text("This link does not work")


@pytest.mark.parametrize(("pruned", "erased"), [(True, False), (False, True), (True, True)])
def test_a_link_outlives_its_mail_and_does_not_bring_back_an_erased_address(shop, address, pruned, erased):
    receipt, link = send_digest(shop, address, metadata={"user": "7"})
    shop.request("DELETE", f"/v1/messages/{receipt['id']}").raise_for_status()
    if pruned:
        prune(shop, content_seconds=1e-6, history_seconds=1e-6)
    if erased:
        erasure.erase(AdminContext(shop.database, {}, "test"), address, None, "Asked")

    assert shop.http.post(link, data=ONE_CLICK).status_code == 200

    [told] = webhooks(shop, receipt)
    assert (told["stream"], told["metadata"], told["idempotency_key"] is None) == ("digest", {}, pruned)
    for table in ("suppressions t", "audit t", "webhook_events t"):
        rows = f"{table} WHERE CAST(t AS text) ILIKE '%%unsubscribe%%' AND CAST(t AS text) ILIKE %s"
        assert shop.count(rows, f"%{address}%") == (not erased)
    shop.wait_for_state(shop.send(to=address, stream="digest"), "failed")


def test_a_bad_link_a_large_body_or_a_closed_account_changes_nothing(shop, address):
    _, link = send_digest(shop, address)
    start, _, token = link.removeprefix(shop.public_url).rpartition("/")
    for bad in ("x", "%00", token[:-1] + "AB"[token[-1] == "A"], "AX____8" + token[7:], "Af____8" + token[7:]):
        assert shop.http.post(f"{shop.api.url}{start}/{bad}", data=ONE_CLICK).status_code == 404
    assert shop.http.post(f"{shop.api.url}{start}/{token}", content=b"a" * 40_000).status_code == 413
    shop.sql("UPDATE accounts SET deleted_at = now()")
    closed = shop.http.post(link, data=ONE_CLICK)
    shop.sql("UPDATE accounts SET deleted_at = NULL")
    assert (closed.status_code, entries(shop, address)) == (404, [])


def test_such_mail_has_one_recipient(shop):
    for others in ({"to": ["a@example.org", "b@example.org"]}, {"cc": "b@example.org"}, {"bcc": "b@example.org"}):
        answer = shop.post(MESSAGE | {"stream": "digest"} | others)
        assert (answer.status_code, "must have one recipient" in answer.json()["detail"]) == (422, True)
    shop.wait_for_state(shop.send(stream="digest", bcc=MESSAGE["to"].upper()), "sent")


def test_without_a_public_url_new_mail_is_refused_and_a_retry_keeps_its_receipt(shop):
    message, key = MESSAGE | {"stream": "digest"}, str(uuid.uuid4())
    receipt, unset = shop.post(message, key).json(), shop.start_api()
    refused = shop.post(message, url=unset.url)
    assert (refused.status_code, "Set public_url" in refused.json()["detail"]) == (503, True)
    assert shop.post(message, key, url=unset.url).json() == receipt
