"""From a post to a provider and back, with real processes. The rules themselves are tested in tests/mail."""

import json
from email.utils import formataddr

from tests.jobs.steps import queued_events, subscribe
from tests.mail.reading import file
from tests.support.dump import dump
from tests.support.resend import Resend, error
from tests.support.site import MESSAGE, SENDER
from tests.support.waiting import wait_until

LINK = "https://shop.example.net/reset/tulip?t=s3cr3t"
SUBJECT = "Biopsy results"


def test_a_libraries_request_reaches_both_kinds_of_provider_as_readers_need_it(site, relay):
    fields = {
        "to": formataddr(("Zoë", '"a..b"@example.org')),
        "return_path": "bounces+7@mail.example.com",
        "headers": {"Message-Id": "order-7@shop.test", "Content-Language": "de"},
        "metadata": [],
        "attachments": [file("a.ics", b"BEGIN:VCALENDAR\r\nMETHOD:REQUEST\r\n"), file("é.csv", b"\xe9")],
    }
    refused = site.post(MESSAGE | fields)
    assert (refused.status_code, refused.json()["detail"].partition(":")[0]) == (403, "return_path")
    site.update_account(allowed_senders=["mail.example.com"])
    _, over_http = site.add_account("other", route=["http"], allowed_senders=["mail.example.com"])

    with Resend() as resend:
        site.start_worker(providers={"main": relay.settings(), "http": resend.settings(order=2)})
        receipt = site.send(**fields)
        assert site.wait_for_state(receipt, "sent")["message_id_header"] == "<order-7@shop.test>"
        assert site.cli_json("explain", "Message-ID: <order-7@shop.test>")["id"] == receipt["id"]
        site.wait_for_state(site.send(over_http, **fields), "sent", over_http)

    [copy], sent = relay.copies, json.loads(resend.copies[0].raw)
    assert (copy.sender, copy.recipients) == ("bounces+7@mail.example.com", ['"a..b"@example.org'])
    assert (copy.message["From"], copy.message["To"].addresses[0].display_name) == (SENDER, "Zoë")
    assert sent["to"] == ['Zoë <"a..b"@example.org>']
    for headers in (copy.message, sent["headers"]):
        assert (headers["Message-ID"], headers["Content-Language"]) == ("<order-7@shop.test>", "de")
    types = [one["content_type"] for one in sent["attachments"]]
    assert types == ["text/calendar; charset=utf-8; method=REQUEST", "text/csv"]


def test_nothing_that_a_provider_quoted_is_left_after_erasure(site, relay):
    subscribe(site)
    _, over_http = site.add_account("other", route=["http"])
    quote = f'"{SUBJECT}" with {LINK}'
    relay.answer("rcpt", f"550 5.1.1 User unknown, dropped {quote}", to="gone@example.org")
    relay.answer("dot", f"451 4.7.1 Still scanning {quote}", times=1)
    relay.answer("dot", f"250 2.0.0 Took {quote}", to="late@example.org")
    with Resend() as resend:
        resend.answer("request", error(422, "validation_error", f"Invalid `text` field: {quote}"))
        worker = site.start_worker(providers={"main": relay.settings(), "http": resend.settings(order=2)})
        for bearer, cc, state in [
            (None, "gone@example.org", "partial"),
            (None, "late@example.org", "sent"),
            (over_http, None, "failed"),
        ]:
            receipt = site.send(bearer, subject=SUBJECT, text=f"Open {LINK}", cc=cc)
            assert "[content]" in site.wait_for_state(receipt, state, bearer)["attempts"][0]["reply"]
            assert site.request("DELETE", f"/v1/messages/{receipt['id']}", bearer=bearer).status_code == 204

    assert min(site.count(table) for table in ("suppressions", "webhook_events", "breakers")) > 0
    left = dump(site.database_url) + worker.output + site.api.output
    assert [word for word in ("s3cr3t", "tulip", "Biopsy") if word in left] == []


def test_only_operators_read_what_a_relay_said_about_the_connection(site, relay):
    subscribe(site)
    relay.answer("mail", "530 5.7.0 mailhub wants a login from app.corp.internal")
    site.start_worker(retry_base_seconds=60, retry_cap_seconds=60)
    receipt = site.send()

    message = wait_until(lambda: (now := site.message(receipt))["attempts"] and now)
    listed, explained = site.get("/v1/messages").text, site.cli("explain", receipt["id"]).stdout
    cancelled = wait_until(
        lambda: (got := site.request("POST", f"/v1/messages/{receipt['id']}/cancel")).is_success and got
    )

    assert message["cause"] == message["attempts"][0]["reply"] == "the provider was unavailable"
    assert "mailhub" not in str(message) + listed + cancelled.text + str(queued_events(site))
    assert "mailhub wants a login from app.corp.internal" in explained
