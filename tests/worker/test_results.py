"""What a real worker makes of each kind of reply."""

import pytest

from tests.support.relay import DROP, STORE_THEN_DROP, Relay
from tests.support.resend import Resend
from tests.support.waiting import wait_until


def results(message):
    return [attempt["result"] for attempt in message["attempts"]]


def test_a_partial_refusal_retries_only_who_is_still_owed_with_the_same_bytes(site, relay):
    relay.answer("rcpt", "550 5.1.1 No such user", to="b@example.org")
    relay.answer("rcpt", "452 4.2.2 Mailbox full", to="c@example.org", times=1)
    site.start_worker()

    message = site.wait_for_state(site.send(to=["a@example.org", "b@example.org"], bcc="c@example.org"), "partial")

    assert [copy.recipients for copy in relay.copies] == [["a@example.org"], ["c@example.org"]]
    assert relay.copies[0].raw == relay.copies[1].raw
    assert [recipient["state"] for recipient in message["recipients"]] == ["sent", "failed", "sent"]
    assert "550 5.1.1" in message["recipients"][1]["cause"]
    assert [[one["result"] for one in attempt["recipients"]] for attempt in message["attempts"]] == [
        ["sent", "refused", "deferred"],
        ["sent"],
    ]


def test_deferred_mail_is_retried_until_it_goes_or_its_time_is_up(site, relay):
    relay.answer("rcpt", "450 4.2.0 Greylisted", to="later@example.org", times=2)
    relay.answer("dot", "451 4.3.0 Try again", to="never@example.org")
    patient = site.start_worker()
    later, never = site.send(to="later@example.org"), site.send(to="never@example.org")

    assert results(site.wait_for_state(later, "sent")) == ["deferred", "deferred", "sent"]
    patient.stop()
    site.start_worker(give_up_seconds=0.1)
    assert site.wait_for_state(never, "failed")["cause"].startswith("gave up: 451")


def test_a_reply_lost_after_the_dot_is_unknown_and_one_lost_before_it_is_not(site, relay):
    relay.answer("dot", STORE_THEN_DROP)
    relay.answer("rcpt", DROP, to="early@example.org", times=2)
    relay.answer("dot", None, to="early@example.org")
    site.start_worker(providers={"main": relay.settings(connections=1)})

    early = site.wait_for_state(site.send(to="early@example.org", if_unsure="hold"), "sent")
    held = site.wait_for_state(site.send(to="held@example.org", if_unsure="hold"), "held")
    resent = site.wait_for_state(site.send(to="resent@example.org"), "held")

    assert results(early) == ["deferred", "deferred", "sent"]
    assert (results(held), results(resent)) == (["unknown"], ["unknown"] * 3)
    assert [len(relay.copies_to(f"{name}@example.org")) for name in ("early", "held", "resent")] == [1, 1, 3]
    assert [one["recipients"][0]["in_doubt"] for one in (early, held)] == [False, True]


def test_the_accounts_if_unsure_applies_unless_the_message_has_its_own(site, relay):
    site.update_account(if_unsure="hold")
    site.start_worker()
    for fields, state in (({}, "held"), ({"if_unsure": "resend"}, "sent")):
        relay.answer("dot", STORE_THEN_DROP, times=1)
        site.wait_for_state(site.send(**fields), state)


@pytest.mark.parametrize(("make", "stage"), [(lambda: Relay(dedupe_seconds=3600), "dot"), (Resend, "request")])
def test_a_deduping_provider_gets_the_retry_though_the_sender_changed_and_the_worker_restarted(
    site, relay, make, stage
):
    with make() as deduping:
        providers = {"main": deduping.settings(), "backup": relay.settings(order=2)}
        deduping.answer(stage, STORE_THEN_DROP, times=1)
        first = site.start_worker(providers=providers, retry_base_seconds=3000, retry_cap_seconds=3000)
        receipt = site.send()
        site.wait_for_state(receipt, "retrying")
        first.stop()
        site.update_account(sender="New Name <new@example.com>")
        site.sql("UPDATE outbox SET due_at = now()")

        # The other provider now comes first, but it could not tell the retry from new mail.
        site.start_worker(providers=providers | {"backup": relay.settings(order=0)})

        message = site.wait_for_state(receipt, "sent")
        assert (len(deduping.copies), deduping.deduped, relay.copies) == (1, 1, [])
        assert (results(message), message["recipients"][0]["in_doubt"]) == (["unknown", "sent"], False)


def test_mail_in_doubt_is_held_when_the_window_passes_with_its_provider_down(site, relay):
    with Relay(dedupe_seconds=3) as deduping:
        deduping.answer("connect", "421 4.3.2 Closing down")
        deduping.answer("connect", None, times=1)
        deduping.answer("dot", STORE_THEN_DROP)
        site.start_worker(providers={"main": deduping.settings(), "backup": relay.settings(order=2)})

        message = site.wait_for_state(site.send(), "held")

    assert "dedupe window" in message["cause"]
    assert (len(deduping.copies), relay.copies) == (1, [])


def test_mail_waits_for_send_at_and_expires_unsent(site, relay):
    relay.answer("rcpt", "450 4.2.0 Greylisted", to="late@example.org")
    site.start_worker()
    [clock] = site.sql("SELECT now() + interval '2 s' AS soon")
    scheduled = site.send(send_at=clock["soon"].isoformat())
    expiring = site.send(to="late@example.org", expires_in=1, sensitive=True)

    site.wait_for_state(scheduled, "sent")
    assert relay.copies[0].arrived_at >= clock["soon"].timestamp()
    assert site.wait_for_state(expiring, "expired")["erased_at"]


def test_mail_expires_while_no_provider_can_take_it(site, relay):
    relay.stop()
    site.start_worker()
    assert site.wait_for_state(site.send(expires_in=1), "expired")["recipients"][0]["state"] == "expired"


def test_rows_that_cannot_be_read_or_composed_fail_alone(site, relay):
    receipts = site.send_many(13)
    damage = ["document = 'not json'", """document = replace(document, '"date":', '"date":99999999')"""]
    for receipt, change in zip(receipts, damage, strict=False):
        site.sql(f"UPDATE contents SET {change} WHERE message_id = %s", receipt["id"])
    site.sql("DELETE FROM contents WHERE message_id = %s", receipts[2]["id"])
    site.start_worker()

    wait_until(lambda: site.states() == {"failed": 3, "sent": 10})
    assert all(site.message(receipt)["cause"] for receipt in receipts[:3])


def test_the_largest_message_arrives_whole(site, relay):
    content = "QUJD" * (39 * 1024 * 256)
    site.start_worker()
    site.wait_for_state(site.send(attachments=[{"filename": "big.bin", "content": content}]), "sent")
    assert content.encode() in relay.copies[0].raw.replace(b"\r\n", b"")
