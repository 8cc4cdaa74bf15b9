"""Outgoing HTTP and the proxy variables."""

import os
import sys
from asyncio import create_subprocess_exec
from base64 import b64encode
from subprocess import DEVNULL
from types import SimpleNamespace

import pytest
from yarl import URL

from outboxd.auth import signatures
from outboxd.net.http import open_client
from outboxd.net.proxies import Proxies
from outboxd_cli.local.ports import free_port
from outboxd_worker.jobs.webhook_request import post
from tests.providers.mails import Mail, send
from tests.support.http_proxy import HttpProxy
from tests.support.resend import Resend

FAR = "http://proxy.example:3128"


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def proxy(monkeypatch):
    async with HttpProxy() as proxy:
        for name in ("HTTP_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"http://ops:mar%40ker@{proxy.address}")
        yield proxy


async def post_webhook(url):
    target, event = SimpleNamespace(url=url, secrets=[signatures.new_secret()]), SimpleNamespace(id="1", payload="{}")
    async with open_client() as client:
        return await post(client, target, event, 20)


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("", "https://api.example.com", False),
        ("other.org, *", "https://api.example.com", True),
        ("other.org, Example.COM", "https://api.example.com.", True),
        (".example.com", "https://example.com", True),
        ("a.org *.example.com", "https://api.example.com", True),
        ("example.com", "https://notexample.com", False),
        ("example.com:443", "https://example.com", True),
        ("example.com:443", "https://example.com:8443", False),
        ("192.0.2.0/24", "http://192.0.2.7:8080", True),
        ("192.0.2.0/30,2.7", "http://192.0.2.7", False),
        ("2001:db8::/32", "http://[2001:db8::1]", True),
        ("[2001:db8::1]:80", "http://[2001:db8::1]", True),
        ("", "http://localhost:3000", True),
        ("", "http://[::1]", True),
    ],
)
def test_no_proxy_is_read_as_people_write_it(monkeypatch, no_proxy, url, direct):
    monkeypatch.setenv("ALL_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert Proxies().for_url(URL(url)) == (None if direct else URL(FAR))


async def test_resend_is_reached_through_a_tunnel_unless_it_is_exempt(connect, proxy, monkeypatch):
    with Resend(tls=True) as resend:
        assert await send(connect(resend.settings()), Mail(), Mail()) == ["sent", "sent"]
        [head] = proxy.heads
        assert head.startswith(f"CONNECT 127.0.0.1:{resend.port} ")
        assert f"Proxy-Authorization: Basic {b64encode(b'ops:mar@ker').decode()}" in head
        assert resend.api_key not in head

        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert await send(connect(resend.settings()), Mail()) == ["sent"]
        assert proxy.heads == [head]


async def test_a_proxys_fault_is_named_and_leaves_no_doubt(connect, proxy, monkeypatch):
    proxy.refusal = "407 Proxy Authentication Required"
    faults = {
        f"http://ops:marker@{proxy.address}": "the proxy answered HTTP 407",
        f"http://ops:marker@127.0.0.1:{free_port()}": "the proxy cannot be reached",
    }
    with Resend(tls=True) as resend:
        for proxy_url, words in faults.items():
            monkeypatch.setenv("https_proxy", proxy_url)
            await send(connect(resend.settings()), mail := Mail())
            assert (mail.summary, mail.outcome.reply) == ("unavailable", f"Cannot connect: {words}")
            assert (await post_webhook(resend.settings()["base_url"])).text == f"Cannot connect: {words}"


@pytest.mark.parametrize("given", ["socks5://ops:marker@proxy.example", "http://ops:marker/x@proxy.example"])
def test_a_proxy_that_cannot_be_used_is_an_error_and_is_not_bypassed(monkeypatch, given):
    monkeypatch.setenv("HTTPS_PROXY", given)
    with pytest.raises(ValueError, match=r"^HTTPS_PROXY must be an HTTP proxy's URL, such as http://proxy:3128$"):
        Proxies().for_url(URL("https://api.example.com"))


async def test_oauth_and_webhooks_use_the_proxy_and_send_no_login_from_netrc(connect, proxy, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password marker")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    proxy.refusal, port = "502 Bad Gateway", free_port()
    oauth = {"oauth_token_url": f"https://127.0.0.1:{port}/", "oauth_client_id": "app", "oauth_client_secret": "s"}

    fault = await connect({"host": "127.0.0.1", "port": port, "username": "ops", **oauth}).check()
    reply = await post_webhook(f"http://127.0.0.1:{port}/hook")

    assert (fault.reply, reply.status) == ("No OAuth token. Cannot connect: the proxy answered HTTP 502", 502)
    assert proxy.heads[1].startswith(f"POST http://127.0.0.1:{port}/hook ")
    assert "\nAuthorization" not in "".join(proxy.heads)


async def test_the_local_servers_are_downloaded_through_the_proxy(proxy, tmp_path):
    proxy.refusal, channel = "403 Forbidden", f"http://127.0.0.1:{free_port()}/channel"
    script = (
        "import asyncio, pathlib; from outboxd_cli.local import download;"
        f"download.CHANNEL = {channel!r}; here = pathlib.Path.cwd();"
        "asyncio.run(download.install_and_exit(here / 'prefix', here, ['mailpit']))"
    )
    await (await create_subprocess_exec(sys.executable, "-c", script, cwd=tmp_path, stderr=DEVNULL)).wait()
    assert channel in proxy.heads[0]
