"""Signing in to the console through a real OpenID Connect issuer."""

import json
import time
from http.cookies import SimpleCookie

import httpx
import pytest

from outboxd.auth import jwts
from outboxd.config.issuers import SsoSettings
from outboxd.errors import Forbidden, InvalidToken
from outboxd.services import sso
from outboxd_cli.local.ports import HOST, free_port
from tests.oncall.browsing import reverse_proxy

pytestmark = pytest.mark.needs("node", "npm")
CONSOLE = "https://console.example.com/ops"  # Never fetched.


@pytest.fixture
def settings(issuer, monkeypatch):
    given = issuer.sso_settings(CONSOLE)
    monkeypatch.setenv("OUTBOXD_SSO", json.dumps(given))
    return given


@pytest.fixture
def visitor(settings, issuer, admin):
    return Visitor(issuer, admin)


class Visitor:
    """A browser's part in a sign-in. It keeps cookies by hand, because they are for https only."""

    def __init__(self, issuer, admin):
        self.issuer, self.admin, self.cookies = issuer, admin, SimpleCookie()

    def get(self, path, **query):
        sent = "; ".join(f"{name}={cookie.value}" for name, cookie in self.cookies.items())
        response = self.admin.get(path, params=query or None, headers={"Cookie": sent})
        for header in response.headers.get_list("Set-Cookie"):
            self.cookies.load(header)
        return response

    def begin(self, user="ada", to="/", **changes):
        """Returns the path and query that the issuer sends the browser back to."""
        url = httpx.URL(self.get("/sso", to=to).headers["Location"]).copy_merge_params(changes)
        return self.issuer.sign_in(url, user).removeprefix(CONSOLE)

    def is_signed_in(self):
        return self.get("/audit").status_code == 200


def test_a_person_signs_in_under_a_prefix_and_acts_under_their_own_name(night, issuer, page):
    port = free_port()
    with reverse_proxy(f"http://{HOST}:{port}", "/ops") as (url, strays):
        night.start_server("admin", port=port, sso=issuer.sso_settings(url, admin_groups="on-call"))
        page.goto(f"{url}/accounts/acme")
        page.get_by_role("link", name="Sign in with single sign-on").click()
        page.locator("input[name=login]").fill("ada")
        page.keyboard.press("Enter")
        page.wait_for_url(f"{url}/accounts/acme")

        page.get_by_label("Client ID").fill(" https://shop.example.com/<client> ")
        page.get_by_role("button", name="Add OAuth client").click()
        for action in ("Disable", "Enable", "Disable", "Remove"):
            page.get_by_label(f"{action} https://shop.example.com/<client>").click()
            page.get_by_role("button", name=f"Yes, {action.lower()} it").click()
        page.get_by_text("No client's access tokens act for this account.").wait_for()
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(f"{url}/sign-in")

    trail = night.sql("SELECT actor, action FROM audit ORDER BY id")
    assert {entry["actor"] for entry in trail} == {"admin:sso:ada@example.org"}
    actions = ["sign_in", "create", "disable", "enable", "disable", "remove"]
    assert [entry["action"].partition(".")[2] for entry in trail] == actions
    assert (night.count("sso_sessions"), strays) == (0, [])


def test_a_sign_in_ends_only_once_and_in_the_browser_that_began_it(visitor, night, issuer, admin):
    callback, other_tab = visitor.begin(to="/messages?state=failed"), visitor.begin(to="//elsewhere.example.com")
    stranger = Visitor(issuer, admin)
    stranger.begin()
    assert "another browser" in stranger.get(callback).text
    assert "not made for this sign-in" in visitor.get(visitor.begin(nonce="another")).text
    assert "invalid_grant" in visitor.get(visitor.begin(code_challenge="c" * 43)).text
    assert "access_denied" in visitor.get(visitor.begin("nobody")).text
    assert "none of your groups has a role" in visitor.get(visitor.begin("bob")).text
    assert night.count("sso_sessions") == 0

    kept = SimpleCookie({name: cookie.value for name, cookie in visitor.cookies.items()})
    assert visitor.get(callback).headers["Location"] == "./messages?state=failed"
    assert visitor.get(other_tab).headers["Location"] == "./"
    assert visitor.is_signed_in()
    assert all(visitor.cookies["outboxd_session"][flag] for flag in ("secure", "httponly"))
    stranger.cookies = kept
    assert "invalid_grant" in stranger.get(callback).text
    assert not stranger.is_signed_in()


def test_a_session_expires_can_be_revoked_and_outlasts_the_issuer(visitor, night, issuer, admin):
    issuer.configure(redirect_uri=f"{CONSOLE}/sso-callback", claims_in_id_token=True)
    key = {"Authorization": f"Bearer {night.operator('root', 'admin')}"}
    endings = [
        lambda: night.command("sessions", "revoke", "Ada@example.org"),
        lambda: admin.delete("/v1/sessions/ada", headers=key),
        lambda: night.sql("UPDATE sso_sessions SET expires_at = now()"),
    ]
    for end in endings:
        visitor.get(visitor.begin())
        assert visitor.is_signed_in()
        assert [session["name"] for session in admin.get("/v1/sessions", headers=key).json()] == ["ada@example.org"]
        end()
        assert not visitor.is_signed_in()
    assert night.count("audit WHERE action = 'session.revoke'") == 2

    visitor.get(visitor.begin())
    callback = visitor.begin()
    issuer.control(fault="down")
    refusal = visitor.get(callback)
    assert (refusal.status_code, 'name="key"' in refusal.text, visitor.is_signed_in()) == (503, True, True)
    assert admin.post("/sign-in", data={"key": night.operator()}).status_code == 303


def test_groups_give_the_highest_role_of_todays_settings_and_a_name_is_one_to_trust(night, settings):
    roles = {"admin_groups": ["root"], "viewer_groups": ["staff"], "account_viewer_groups": {"acme": ["support"]}}
    usual = SsoSettings(**settings | roles)

    def person(given=usual, **claims):
        session = night.database.run(sso.sign_in, given, {"sub": "id-7", "email": "ada@example.org"} | claims)
        operator = night.database.run(sso.operator_of, given, session)
        return operator.actor, operator.accounts

    assert person(groups=["staff", "root", 7, {}]) == ("admin:sso:ada@example.org", None)
    assert person(groups="support") == ("viewer:sso:ada@example.org", ["acme"])
    assert person(groups=["support", "staff"], email_verified=False) == ("viewer:sso:id-7", None)
    assert person(groups=["on-call"], email="a\nb") == ("operator:sso:id-7", None)
    nested = SsoSettings(**settings, groups_claim="realm_access.roles", name_claim="https://example.com/name")
    claims = {"realm_access": {"roles": ["on-call"]}, "https://example.com/name": "Ada L"}
    assert person(nested, **claims) == ("operator:sso:Ada L", None)
    for groups, cause in ((None, "sent no `groups` claim"), ("not root", "none of your groups"), ([], "none of your")):
        with pytest.raises(Forbidden, match=cause):
            person(groups=groups)

    session = night.database.run(sso.sign_in, usual, {"sub": "id-7", "groups": ["root"]})
    assert [night.database.run(sso.operator_of, now, session) for now in (SsoSettings(**settings), None)] == [None] * 2


def test_an_id_token_must_be_for_the_console(issuer):
    def check(typ="JWT", **claims):
        token = issuer.sign({"typ": typ}, **{"aud": "console", "nonce": "n"} | claims)
        jwts.id_claims(jwts.Jwt(token), "console", "n")

    check()
    for wrong in ({"aud": "shop"}, {"azp": "shop"}, {"nonce": None}, {"exp": time.time()}, {"typ": "at+jwt"}):
        with pytest.raises(InvalidToken):
            check(**wrong)


def test_a_client_with_no_secret_signs_people_in(issuer, monkeypatch, request):
    monkeypatch.setenv("OUTBOXD_SSO", json.dumps(issuer.sso_settings(CONSOLE, client_secret=None)))
    issuer.configure(redirect_uri=f"{CONSOLE}/sso-callback", token_endpoint_auth_method="none")
    visitor = Visitor(issuer, request.getfixturevalue("admin"))
    visitor.get(visitor.begin())
    assert visitor.is_signed_in()
