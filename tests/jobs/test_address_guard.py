"""An endpoint that was added over HTTP reaches only public addresses. Every server here is on loopback."""

import asyncio
from ipaddress import ip_address, ip_network

import pytest

from outboxd.config.settings import load_settings
from outboxd.net import public_addresses
from outboxd.services import named_endpoints
from outboxd.services.named_endpoints import EndpointDefinition
from tests.jobs.steps import deliver, end_backoff, finish, subscribe
from tests.support.http_proxy import HttpProxy

RECEIVER = ["127.0.0.1/32"]
NOT_PUBLIC = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.8.8.8 169.254.1.1 172.31.0.1 192.0.0.9 192.168.1.1 198.18.0.1 203.0.113.1 224.0.0.1
    240.0.0.1 255.255.255.255 :: ::1 ::10.1.2.3 ::ffff:10.1.2.3 ::ffff:0:10.1.2.3 64:ff9b::10.1.2.3 64:ff9b:1::1
    2001::1 2001:db8::1 2002:a01:203:: fc00::1 fe80::1%1 fec0::1 ff0e::1
"""

pytestmark = pytest.mark.usefixtures("dns")


def add(outbox, url):
    named_endpoints.put(outbox.database, "test", "acme", "crm", EndpointDefinition(url), [ip_network("127.0.0.0/8")])
    finish(outbox)


def last_reply(outbox, **settings):
    end_backoff(outbox)
    deliver(outbox, **settings)
    return outbox.sql("SELECT last_reply FROM webhook_endpoints ORDER BY id")[0]["last_reply"]


def test_only_public_addresses_and_listed_ranges_are_allowed():
    def allowed(addresses, *ranges):
        networks = [ip_network(one) for one in ranges]
        return [one for one in addresses.split() if public_addresses.is_allowed(ip_address(one), networks)]

    public = "11.1.2.3 ::ffff:11.1.2.3 64:ff9b::11.1.2.3 2a00::1"
    assert allowed(public) == public.split()
    assert allowed(NOT_PUBLIC) == []
    assert allowed(NOT_PUBLIC, "10.1.0.0/16") == ["10.1.2.3", "::ffff:10.1.2.3", "64:ff9b::10.1.2.3"]


@pytest.mark.parametrize("given", ["127.0.0.0/8, ::1", '["127.0.0.0/8","::1"]'])
def test_the_ranges_can_come_from_a_variable(monkeypatch, given):
    monkeypatch.setenv("OUTBOXD_WEBHOOK_ALLOWED_NETWORKS", given)
    found = load_settings(database_url="postgres://").webhook_allowed_networks
    assert found == [ip_network("127.0.0.0/8"), ip_network("::1")]


@pytest.mark.parametrize("host", ["hooks.test", "127.0.0.1"])
def test_each_connection_is_checked_unless_the_command_line_added_the_endpoint(outbox, receiver, dns, host):
    dns["hooks.test"] = ["127.0.0.1"]
    url = receiver.url.replace("127.0.0.1", host)
    add(outbox, f"{url}/guarded")
    subscribe(outbox, url)
    finish(outbox)

    assert "not public" in last_reply(outbox)
    assert [request.path for request in receiver.requests] == ["/hooks"]
    assert last_reply(outbox, webhook_allowed_networks=RECEIVER) == "HTTP 204"


def test_one_bad_address_is_enough_and_the_checked_address_is_the_one_used(outbox, receiver, dns):
    add(outbox, receiver.url.replace("127.0.0.1", "hooks.test"))
    dns["hooks.test"] = ["127.0.0.1", "127.0.0.2"]
    assert "not public" in last_reply(outbox, webhook_allowed_networks=RECEIVER)
    assert receiver.requests == []

    dns["hooks.test"] = iter([["127.0.0.1"], ["127.0.0.2"]]).__next__
    assert last_reply(outbox, webhook_allowed_networks=RECEIVER) == "HTTP 204"


async def test_a_request_is_checked_before_a_proxy_gets_it(outbox, receiver, dns, monkeypatch):
    add(outbox, receiver.url.replace("127.0.0.1", "hooks.test"))
    dns["proxy.test"] = ["127.0.0.1"]  # Outside the allowed range, as a company's proxy would be.

    async def reply():
        return await asyncio.to_thread(last_reply, outbox, webhook_allowed_networks=["127.0.0.2/32"])

    async with HttpProxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.address.replace("127.0.0.1", "proxy.test"))
        monkeypatch.setenv("no_proxy", "")
        assert "Cannot look up the host" in await reply()
        dns["hooks.test"] = ["127.0.0.3"]
        assert "not public" in await reply()
        assert proxy.heads == []

        dns["hooks.test"] = ["127.0.0.2"]
        assert await reply() == "HTTP 204"
        assert len(proxy.heads) == 1
