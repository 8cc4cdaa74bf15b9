"""Opening, logging in, renewing and closing."""

import asyncio
import re

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from outboxd.delivery.results import Hint
from outboxd.errors import BadSettings
from tests.providers.mails import Mail, attachment, send
from tests.support.relay import DROP, Hold, Relay, ca_file
from tests.support.waiting import eventually

MODES = ["none", "starttls", "implicit"]
PASSWORD = " grün#7/% "


@pytest.mark.parametrize("offered", MODES)
@pytest.mark.parametrize("setting", MODES)
async def test_tls_works_when_both_sides_agree_and_never_falls_back(connect, offered, setting):
    with Relay(tls=offered, password=PASSWORD) as relay:
        patience = 1 if offered == "implicit" != setting else 20
        link = connect(relay.settings(tls=setting, ca_file=ca_file(), connect_timeout_seconds=patience))
        await send(link, mail := Mail())
    if offered == setting:
        assert (mail.summary, relay.logins) == ("sent", 1)
    else:
        assert (mail.summary, relay.logins) == ("unavailable", 0)
        assert ("no greeting" if offered == "implicit" else "tls") in mail.outcome.cause.lower()


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
@pytest.mark.parametrize(("name", "authority"), [("127.0.0.1", False), ("other.test", True)])
async def test_a_certificate_needs_a_trusted_authority_and_the_right_name(connect, tls, name, authority):
    with Relay(tls=tls, certificate_name=name, password=PASSWORD) as relay:
        await send(connect(relay.settings(ca_file=ca_file() if authority else None)), mail := Mail())
    assert (mail.summary, relay.logins) == ("unavailable", 0)
    assert mail.outcome.cause.startswith("The certificate is not trusted")


async def test_a_missing_ca_file_is_named_at_the_start(connect, tmp_path):
    with pytest.raises(BadSettings, match="ca_file"):
        connect({"host": "127.0.0.1", "ca_file": tmp_path / "absent.pem"})


@pytest.mark.parametrize("mechanisms", [["PLAIN"], ["LOGIN"], ["CRAM-MD5", "LOGIN", "PLAIN"]])
async def test_a_wrong_password_is_tried_once_and_a_right_one_works(connect, mechanisms):
    with Relay(password="changed", mechanisms=mechanisms) as relay:
        link = connect(relay.settings(password=PASSWORD + "\n"))
        assert await send(link, Mail()) == ["unavailable"]
        assert relay.logins == 1
        relay.password = PASSWORD
        assert await send(link, Mail()) == ["sent"]


async def test_a_relay_that_echoes_the_login_does_not_leak_it(connect):
    with Relay(password=PASSWORD) as relay:
        relay.commands = []
        relay.script = lambda step: f"535 No: {relay.commands[-1]} {PASSWORD}!" if step.stage == "auth" else None
        assert (await connect(relay.settings()).check()).reply == "535 No: AUTH PLAIN [secret] [secret]!"


@pytest.mark.parametrize("stage", ["connect", "ehlo", "auth"])
@pytest.mark.parametrize("fault", ["554 5.7.1 Go away", "451 4.3.0 Later", "HTTP/1.1 400 Bad Request", DROP, Hold()])
async def test_any_failure_before_the_first_mail_is_unavailable_and_leaves_no_connection(connect, stage, fault):
    with Relay(password=PASSWORD) as relay:
        relay.answer(stage, fault)
        patience = 0.3 if isinstance(fault, Hold) else 20
        await send(connect(relay.settings(connect_timeout_seconds=patience)), mail := Mail())
        assert (mail.summary, mail.outcome.hint is Hint.THROTTLED) == ("unavailable", False)
        await eventually(lambda: isinstance(fault, Hold) or not relay.writers)


async def test_a_greeting_can_say_that_we_are_throttled(relay, connect):
    relay.answer("connect", "421 Too many concurrent SMTP connections; please try again later.")
    assert (await connect(relay.settings()).check()).hint is Hint.THROTTLED


async def test_a_relay_with_no_ehlo_gets_helo(relay, connect):
    relay.answer("ehlo", "502 What?")
    assert await send(connect(relay.settings()), Mail()) == ["sent"]


async def test_the_ehlo_name_has_a_dot_and_can_be_set(relay, connect):
    await connect(relay.settings()).check()
    await connect(relay.settings(ehlo_name="mail.example.com")).check()
    assert re.fullmatch(r"EHLO \S+\.\S+", relay.commands[0])
    assert relay.commands[1:] == ["QUIT", "EHLO mail.example.com", "QUIT"]


async def test_a_connection_is_renewed_by_count(relay, connect):
    assert await send(connect(relay.settings(renew_after_mails=3)), *(Mail() for _ in range(7))) == ["sent"] * 7
    assert (relay.connections, relay.commands.count("QUIT")) == (3, 2)


async def test_a_connection_is_renewed_by_age_but_always_sends_one_mail(relay, connect):
    link = connect(relay.settings(renew_after_seconds=1e-9))
    assert await send(link, Mail(), Mail(), Mail()) == ["sent"] * 3
    assert (relay.connections, relay.commands.count("QUIT")) == (3, 2)


async def test_an_idle_connection_says_quit(relay, connect):
    link = connect(relay.settings(idle_seconds=0.1))
    await send(link, Mail())
    await eventually(lambda: not relay.writers)
    assert relay.commands[-1] == "QUIT"
    assert await send(link, Mail()) == ["sent"]


async def test_closing_does_not_wait_for_a_silent_relay(connect):
    with Relay() as relay:
        relay.answer("quit", hold := Hold())
        link = connect(relay.settings())
        await send(link, Mail())
        await asyncio.wait_for(link.close(), 10)
        assert hold.reached.is_set()


class TokenEndpoint:
    def __init__(self):
        self.forms, self.lifetime = [], 3600

    async def handle(self, request):
        self.forms.append(form := dict(await request.post()))
        if form["client_secret"] != "client-secret":
            refusal = {"error": "invalid_client", "error_description": f"Not {form['client_secret']}"}
            return web.json_response(refusal, status=401)
        return web.json_response({"access_token": f"token-{len(self.forms)}", "expires_in": self.lifetime})


@pytest.fixture
async def oauth():
    endpoint, app = TokenEndpoint(), web.Application()
    app.router.add_post("/token", endpoint.handle)
    async with TestServer(app) as server:
        with Relay(password="token-1", mechanisms=["XOAUTH2"]) as relay:
            settings = relay.settings(
                password=None,
                oauth_token_url=str(server.make_url("/token")),
                oauth_client_id="app",
                oauth_client_secret="client-secret",
            )
            yield endpoint, relay, settings


async def test_a_token_is_kept_until_the_relay_refuses_it(connect, oauth):
    endpoint, relay, settings = oauth
    link = connect(settings | {"renew_after_mails": 1})
    assert await send(link, Mail(), Mail()) == ["sent", "sent"]
    [form] = endpoint.forms
    assert (form["grant_type"], form["client_id"]) == ("client_credentials", "app")
    relay.password = "token-2"
    assert await send(link, Mail(), Mail()) == ["unavailable", "sent"]


async def test_an_expired_token_is_replaced(connect, oauth):
    endpoint, relay, settings = oauth
    endpoint.lifetime = "0"
    link = connect(settings)
    assert await link.check() is None
    relay.password = "token-2"
    assert await link.check() is None


async def test_a_wrong_client_secret_is_unavailable_and_not_repeated(connect, oauth):
    _, relay, settings = oauth
    await send(connect(settings | {"oauth_client_secret": "marker"}), mail := Mail())
    assert (mail.summary, relay.connections) == ("unavailable", 0)
    assert mail.outcome.reply == "No OAuth token. HTTP 401 invalid_client: Not [secret]"


async def test_a_token_endpoint_that_is_down_or_wrong_is_unavailable(connect, oauth):
    _, _, settings = oauth
    with Relay() as gone:
        pass
    for url in (f"http://127.0.0.1:{gone.port}/token", settings["oauth_token_url"] + "/wrong"):
        assert (await connect(settings | {"oauth_token_url": url}).check()).cause.startswith("No OAuth token.")


async def test_mailpit_reads_what_we_send(connect, mailpit):
    link = connect({"host": mailpit.smtp_host, "port": mailpit.smtp_port, "tls": "none"})
    mail = Mail(bcc=["eve@example.org"], subject="Grüße", text=".\nÇa va\n", attachments=[attachment(700_000)])
    assert await send(link, Mail(), mail, Mail()) == ["sent"] * 3
    async with httpx.AsyncClient(base_url=f"{mailpit.url}/api/v1", trust_env=False) as api:
        assert (await api.get("/messages")).json()["total"] == 3
        seen = (await api.get(f"/message/{mail.outcome.provider_message_id}")).json()
    assert (seen["Subject"], seen["Text"].splitlines()) == ("Grüße", [".", "Ça va"])
    assert (seen["Bcc"][0]["Address"], seen["Attachments"][0]["Size"]) == ("eve@example.org", 700_000)
