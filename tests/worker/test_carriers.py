"""Raw mail passes over the providers that cannot carry it, and waits quietly if none can."""

from tests.support.raw_mail import BODY, raw
from tests.support.relay import Relay
from tests.support.resend import Resend
from tests.support.waiting import wait_until


def test_each_mail_goes_to_the_first_provider_that_can_carry_it(site, relay):
    with Resend() as resend, Relay(eight_bit=False, smtputf8=False) as old:
        relay.commands = []
        site.start_worker(
            providers={"http": resend.settings(order=1), "old": old.settings(order=2), "new": relay.settings(order=3)}
        )
        receipts = [
            site.send(),
            site.post(raw(body=b"Plain\r\n")).json(),
            site.post(raw()).json(),
            site.post(raw(body=b"Plain\r\n", to="zoë@example.org")).json(),
        ]
        attempts = [site.wait_for_state(receipt, "sent")["attempts"] for receipt in receipts]

    assert [[one["provider"] for one in each] for each in attempts] == [["http"], ["old"], ["new"], ["new"]]
    assert any(copy.raw.endswith(BODY) for copy in relay.copies)
    options = {tuple(line.split()[3:]) for line in relay.commands if line.startswith("MAIL")}
    assert options == {("BODY=8BITMIME",), ("SMTPUTF8", "BODY=8BITMIME")}
    assert site.count("breakers") == 0


def test_mail_that_nothing_can_carry_waits_and_is_critical_until_something_can(site, relay):
    with Resend() as resend, Relay(eight_bit=False) as old:
        providers = {"http": resend.settings(order=1), "old": old.settings(order=2)}
        site.start_worker(providers=providers | {"new": relay.settings(dedicated=True)}, failover_seconds=0.5)
        receipt = site.post(raw()).json()

        waiting = site.wait_for_state(receipt, "retrying")
        wait_until(lambda: site.count("outbox WHERE status = 'waiting' AND due_at > now() + interval '1 second'"))
        site.wait_for_state(site.send(), "sent")
        status = site.cli_json("status", check=False)

        assert (waiting["attempts"], site.count("breakers"), old.copies) == ([], 0, [])
        assert status["level"] == "critical"
        assert "no provider on its route can carry 8-bit raw MIME" in status["problems"][0]["text"]

        # Its only carrier is down, behind a healthy provider, and then comes back.
        relay.stop()
        site.update_account(route=["http", "new"])
        wait_until(lambda: "paused or unreachable" in (site.message(receipt)["cause"] or ""))
        relay.start()
        site.wait_for_state(receipt, "sent")
