"""A deduping relay remembers a key, not whom the mail under it went to."""

from tests.support.relay import Hold, Relay, Store

ADA, BOB = "ada@example.org", "bob@example.org"


def test_a_deferred_recipient_is_not_lost_when_the_worker_dies_after_the_dot(site):
    with Relay(dedupe_seconds=3600) as relay:
        site.settings |= {"providers": {"main": relay.settings()}, "lease_seconds": 1}
        relay.answer("dot", Store(hold := Hold()), times=1)
        when_the_mailbox_has_room = relay.script
        relay.answer("rcpt", "452 4.2.2 Mailbox full", to=BOB)
        victim, receipt = site.start_worker(), site.send(to=[ADA, BOB])
        assert hold.reached.wait(20), "Ada must not have to wait for Bob."

        victim.kill()
        relay.script = when_the_mailbox_has_room
        site.start_worker()

        site.wait_for_state(receipt, "sent")
        assert [copy.recipients for copy in relay.copies] == [[ADA], [BOB]]
