"""Mail stays on its account's route, and a dedicated provider carries nobody else's."""

from tests.support.relay import Relay
from tests.support.waiting import wait_until


def senders(relay):
    return {copy.sender for copy in relay.copies}


def test_mail_never_leaves_its_route_even_when_the_route_is_down(site, relay):
    _, tenant = site.add_account("tenant", sender="shop@example.net")
    site.cli("accounts", "update", "tenant", "--provider", " Own ", "--provider", "spare")
    with Relay() as own, Relay() as spare:
        providers = {
            "main": relay.settings(),
            "own": own.settings(dedicated=True),
            "spare": spare.settings(dedicated=True, order=0),
        }
        site.start_worker(providers=providers, failover_seconds=0.5)
        site.send_many(50), site.send_many(50, bearer=tenant)
        site.wait_until_drained()
        assert (len(relay.copies), len(own.copies), spare.connections) == (50, 50, 0)

        own.stop()
        site.wait_for_state(site.send(tenant), "sent", tenant)
        relay.stop()
        site.wait_for_state(site.send(expires_in=2), "expired")
        relay.start(), spare.stop()
        site.wait_for_state(site.send(tenant, expires_in=2), "expired", tenant)

        assert (senders(relay), senders(own), senders(spare)) == ({"desk@example.com"}, *[{"shop@example.net"}] * 2)


def test_mail_whose_route_no_worker_has_is_critical_until_the_route_is_changed(site, relay):
    site.cli("accounts", "update", "acme", "--provider", "typo")
    site.start_worker()
    receipt = site.send()

    status = site.cli_json("status", check=False)

    assert (status["level"], status["next_command"]) == ("critical", "outboxd accounts update acme --provider ''")
    assert "because none has the provider typo" in site.cli_json("explain", receipt["id"])["why"]
    site.cli("accounts", "update", "acme", "--provider", "")
    wait_until(lambda: relay.copies)
