"""Provider events and suppressions, through real processes."""

import json
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from outboxd.auth import signatures
from tests.jobs.samples import (
    RESEND_SECRET,
    SES_SECRET,
    resend_event,
    ses_bounce,
    ses_complaint,
    ses_event,
    svix_headers,
    through_sns,
)
from tests.jobs.steps import finish
from tests.support.resend import STORE_THEN_DROP, Resend
from tests.support.site import new_key

OLD_SES_SECRET = "old-" + SES_SECRET
EVENTS = {
    "main": {"kind": "resend", "secret": RESEND_SECRET},
    "ses": {"kind": "ses", "secret": SES_SECRET, "old_secret": OLD_SES_SECRET},
}


def tell(site, path, body, headers=None):
    return site.http.post(f"{site.api.url}/v1/events/{path}", content=body, headers=headers).status_code


def recipients(message):
    return [(one["state"], one["cause"]) for one in message["recipients"]]


def test_resends_signed_event_settles_held_mail_and_bad_or_stale_ones_do_not(outbox):
    outbox.start_api(provider_events=EVENTS)
    with Resend(dedupe_seconds=0.001) as resend:
        resend.answer("request", STORE_THEN_DROP)
        outbox.start_worker("--no-jobs", providers={"main": resend.settings()})
        receipt = outbox.send()
        outbox.wait_for_state(receipt, "held")
    body = resend_event("delivered", resend.copies[0].notification_id)
    signed, ten_minutes = svix_headers(body), timedelta(minutes=10)

    refused = [
        tell(outbox, "main", body),
        tell(outbox, "main", body + " ", signed),
        tell(outbox, "main", body, signed | {"svix-signature": "v1,é".encode()}),
        tell(outbox, "main", body, svix_headers(body, signatures.new_secret())),
        tell(outbox, "main", body, svix_headers(body, at=datetime.now(UTC) - ten_minutes)),
        tell(outbox, "main", body, svix_headers(body, at=datetime.now(UTC) + ten_minutes)),
        tell(outbox, "ses", body, signed),
        tell(outbox, "nobody", body, signed),
        tell(outbox, f"main/{RESEND_SECRET}", body),
    ]
    assert (set(refused), outbox.message(receipt)["state"]) == ({401}, "held")
    assert tell(outbox, "main", b" " * 2_000_000, signed) == 413
    assert tell(outbox, "main", "{", svix_headers("{")) == 400
    stranger = resend_event("delivered", new_key())
    assert tell(outbox, "main", stranger, svix_headers(stranger)) == 204

    assert [tell(outbox, "main", body, signed) for _ in range(2)] == [204, 204]

    message = outbox.message(receipt)
    assert (message["state"], recipients(message), len(resend.copies)) == ("sent", [("delivered", None)], 1)


def test_ses_events_need_the_secret_and_the_confirmation_link_is_shown_and_never_logged(outbox):
    api = outbox.start_api(provider_events=EVENTS)
    receipt = outbox.message({"id": finish(outbox)[0]})
    outbox.sql("UPDATE attempts SET provider = 'ses'")
    tag, path = receipt["notification_id"], f"ses/{SES_SECRET}"
    link = "https://sns.eu-west-1.amazonaws.com/?Action=ConfirmSubscription&Token=link-marker"
    confirmation = json.dumps({"Type": "SubscriptionConfirmation", "SubscribeURL": link})

    assert {tell(outbox, f"ses/{wrong}", confirmation) for wrong in (SES_SECRET[:-1], "é")} == {401}
    assert tell(outbox, path, confirmation) == 204
    assert [one["link"] for one in outbox.cli_json("webhooks", "confirmations")] == [link]

    delivered = ses_event("Delivery", tag, recipients=["ada@example.org"])
    seen = []
    for to, told in ((f"ses/{OLD_SES_SECRET}", delivered), (path, ses_bounce(tag)), (path, ses_complaint(tag))):
        assert tell(outbox, to, through_sns(told), {"Content-Type": "text/plain; charset=UTF-8"}) == 204
        seen.append(recipients(outbox.message(receipt))[0][0])

    assert seen == ["delivered", "bounced", "complained"]
    timeline = outbox.cli_json("explain", receipt["id"])["timeline"]
    assert [entry["who"] for entry in timeline[-3:]] == ["provider:ses"] * 3
    [entry] = outbox.get("/v1/suppressions").json()["suppressions"]
    assert (entry["cause"], entry["message_id"]) == ("no such mailbox: Permanent General 5.1.1", receipt["id"])
    assert (api.stop(), len(api.events("events.unconfirmed"))) == (0, 1)
    assert "marker" not in api.output
    assert "ada@" not in api.output


def test_a_dead_mailbox_is_suppressed_for_its_account_until_removed_and_a_policy_refusal_is_not(site, relay):
    _, other = site.add_account("other")
    relay.answer("rcpt", "550 5.1.1 User unknown", to="Gone@example.org", times=1)
    relay.answer("rcpt", "550 5.7.1 Refused by policy", to="strict@example.org", times=1)
    site.start_worker("--no-jobs")
    site.wait_for_state(site.send(to=["Gone@example.org", "strict@example.org"]), "partial")

    later = site.wait_for_state(site.send(to=["gone@EXAMPLE.org", "strict@example.org"]), "partial")

    assert recipients(later) == [("suppressed", "suppressed: 550 5.1.1 User unknown"), ("sent", None)]
    assert relay.copies_to("gone@example.org") == []
    site.wait_for_state(site.send(other, to="gone@example.org"), "sent", other)
    assert site.request("DELETE", "/v1/suppressions/GONE@example.org").status_code == 204
    site.wait_for_state(site.send(to="gone@example.org"), "sent")


def test_an_account_lists_adds_and_removes_its_own_suppressions_and_a_browser_token_cannot(outbox):
    def add(address, **options):
        return outbox.request("POST", "/v1/suppressions", json={"address": address, "cause": "asked"}, **options)

    def remove(address, **options):
        return outbox.request("DELETE", f"/v1/suppressions/{quote(address, safe='')}", **options)

    def listed(bearer=None, **query):
        page = outbox.get("/v1/suppressions", params=query, bearer=bearer).raise_for_status().json()
        return [entry["address"] for entry in page["suppressions"]], page["next_cursor"]

    _, other = outbox.add_account("other")
    token = outbox.token("ada")
    first = add(" Ada <A/b+c@Bücher.example> ").json()
    assert (first["address"], first["cause"]) == ("a/b+c@xn--bcher-kva.example", "asked")
    assert add("a/b+c@bücher.example").json() == first
    add("b@example.org")

    assert listed(limit=1) == ([first["address"]], first["address"])
    assert listed(limit=1, cursor=first["address"]) == listed(address="B@example.org") == (["b@example.org"], None)
    assert (remove("b@example.org", bearer=other).status_code, listed(other)) == (204, ([], None))
    by_token = [add("c@example.org", bearer=token), remove("b@example.org", bearer=token)]
    assert {one.status_code for one in (*by_token, outbox.get("/v1/suppressions", bearer=token))} == {403}
    bad = [add("nobody"), remove("nobody"), remove("a\0@example.org"), outbox.get("/v1/suppressions?cursor=%00")]
    assert {one.status_code for one in bad} == {422}
    assert [remove("A/b+c@bücher.example").status_code for _ in range(2)] == [204, 204]
    assert listed() == (["b@example.org"], None)
    assert outbox.count("audit WHERE action LIKE 'suppression.%'") == 3
    assert {"/v1/suppressions", "/v1/events/{provider}"} <= outbox.get("/openapi.json").json()["paths"].keys()
