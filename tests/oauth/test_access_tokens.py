"""The API with access tokens from a real issuer."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from outboxd.services import oauth_clients
from outboxd.services.oauth_clients import OAuthClientDefinition
from tests.support.issuer import AUDIENCE, signing_key
from tests.support.site import NOTIFY, Site, new_key
from tests.support.waiting import wait_until

pytestmark = pytest.mark.needs("node", "npm")


@pytest.fixture
def site(database_url, tmp_path, issuer):
    """The client `shop` acts for the account `acme`."""
    with Site(database_url, tmp_path, oauth=issuer.settings()) as running:
        put(running, "shop")
        yield running


def put(site, client_id, account="acme", **settings):
    site.database.run(oauth_clients.put, "test", account, client_id, OAuthClientDefinition(**settings))


def status(site, token):
    return site.post({"text": "a"}, bearer=token).status_code


def test_a_clients_token_acts_as_a_key_and_keeps_its_scope_when_renewed(site, issuer):
    key, token, renewed = new_key(), issuer.client_token(), issuer.client_token()
    receipt = site.post(key=key, bearer=token).json()
    replay = site.post(key=key, bearer=renewed)
    assert token != renewed
    assert (replay.json(), replay.headers["Idempotency-Replayed"]) == (receipt, "true")
    assert site.message(receipt, renewed)["state"] == "queued"
    assert site.sql("SELECT actor FROM audit WHERE action = 'accept'") == [{"actor": "oauth:shop"}]
    assert token not in site.api.output

    # Another client, and a key whose client has the same name, have scopes of their own.
    billing = issuer.client_token("billing")
    assert status(site, billing) == 401
    put(site, "billing")
    others = [billing, site.add_key(client="shop")[1]]
    assert [site.get(f"/v1/messages/{receipt['id']}", bearer=other).status_code for other in others] == [404, 404]
    assert len({site.post(key=key, bearer=bearer).json()["id"] for bearer in [token, *others]}) == 3

    # A client can be told to share the scope of keys, so that a retry may use either.
    put(site, "partner", client="shop", send_only=True)
    partner = issuer.sign(client_id="partner", sub="partner")
    assert len({site.post(key=key, bearer=bearer).json()["id"] for bearer in (partner, others[1])}) == 1
    assert site.request("DELETE", "/v1/suppressions/ada@example.org", bearer=partner).status_code == 403


def test_a_users_token_has_its_own_scope_and_a_browser_tokens_limits(site, issuer):
    ada, renewed, bob = (issuer.user_tokens(user)["access_token"] for user in ("ada", "ada", "bob"))
    client, key = issuer.client_token(), new_key()
    namesake = site.token("ada", bearer=client)
    receipt = site.post({"text": "a"}, key, bearer=ada).json()

    assert site.post({"text": "a"}, key, bearer=renewed).json() == receipt
    assert [site.get(f"/v1/receipts/{key}", bearer=one).status_code for one in (bob, client, namesake)] == [404] * 3
    assert site.post({"text": "a"}, key, bearer=bob).json()["id"] != receipt["id"]
    assert site.post({"text": "a", "to": "x@example.org"}, bearer=ada).status_code == 403
    calls = [("GET", "/v1/messages"), ("GET", f"/v1/messages/{receipt['id']}"), ("GET", "/v1/suppressions")]
    calls += [("POST", "/v1/messages/batch"), ("POST", "/v1/tokens")]
    assert {site.request(*call, bearer=ada).status_code for call in calls} == {403}

    assert site.sql("SELECT DISTINCT addresses FROM messages") == [{"addresses": [NOTIFY]}]
    from_ada, from_bob = (row["document"] for row in site.sql("SELECT document FROM contents ORDER BY message_id"))
    assert "ada@example.org" in from_ada
    assert "bob@example.org" not in from_bob  # The issuer has not verified his address.

    # Where the issuer gives a client another subject, its tokens are a user's until we are told.
    service = issuer.sign(sub="shop@clients")
    assert site.post(bearer=service).status_code == 403
    put(site, "shop", subject="shop@clients")
    wait_until(lambda: site.post(bearer=service).status_code == 201)


def test_only_the_issuers_current_access_tokens_for_us_are_taken(site, issuer):
    def encoded(part):
        return base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=").decode()

    header, claims, signature = issuer.client_token().split(".")
    as_secret = OctKey.import_key(signing_key("first").as_dict()["n"])
    refused = {
        "another audience": [issuer.client_token(audience="https://other.example.com"), issuer.sign(aud=[])],
        "not an access token": [issuer.user_tokens("ada")["id_token"], issuer.sign({"typ": "JWT"})],
        "another issuer": [issuer.sign(iss="https://id.example.com"), issuer.sign(iss=f"{issuer.url}/")],
        "has expired": [issuer.sign(exp=time.time() - 1)],
        "not valid yet": [issuer.sign(nbf=time.time() + 500)],
        "claims are not valid": [
            *(issuer.sign(**{name: None}) for name in ("exp", "sub", "client_id", "aud", "iss")),
            *(issuer.sign(sub=subject) for subject in ("", "a\0", "a\n", "a" * 256, 7)),
            issuer.sign(exp=1e300),
        ],
        "bound to a key": [issuer.sign(cnf={"jkt": "x"})],
        "must be signed with": [
            f"{encoded({'alg': 'none', 'typ': 'at+jwt'})}.{claims}.",
            jwt.encode({"alg": "HS256", "typ": "at+jwt", "kid": "first"}, {}, as_secret),
        ],
        "not signed by a current key": [
            issuer.sign({"kid": "first"}, key="second"),
            f"{header}.{issuer.sign().split('.')[1]}.{signature}",
            f"{encoded({'alg': 'ES256', 'typ': 'at+jwt', 'kid': 'first'})}.{claims}.{signature}",
        ],
        "not a signed JWT": [
            "a.b",
            "...",
            f"{header}.{encoded([])}.",
            *(f"{encoded(odd)}.{claims}." for odd in (7, "alg", ["alg"], {"alg": []})),
        ],
    }
    for cause, tokens in refused.items():
        for token in tokens:
            answer = site.post(bearer=token)
            assert (answer.status_code, answer.headers.get("WWW-Authenticate")) == (401, 'Bearer error="invalid_token"')
            assert cause in answer.json()["detail"]
    assert site.count("messages") == 0

    spellings = [issuer.sign({"typ": "application/AT+JWT"}), issuer.sign(aud=["other", AUDIENCE], nbf=time.time() + 20)]
    assert [status(site, token) for token in spellings] == [201, 201]


def test_a_token_that_expires_is_refused_although_it_is_cached(site, issuer):
    assert status(site, issuer.client_token()) == 201
    for lifetime in (1, 3, 9):  # On a slow machine, the first may have expired when it arrives.
        token = issuer.sign(exp=(expiry := time.time() + lifetime))
        if (first := status(site, token)) == 201:
            break
    assert first == 201
    wait_until(lambda: time.time() > expiry)
    assert status(site, token) == 401


@pytest.mark.parametrize("writer", ["client", "user"])
def test_disabling_a_client_waits_for_the_write_under_way_and_stops_the_next(site, issuer, writer):
    site.sql("""
        CREATE TABLE released ();
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL;
        END $$;
        CREATE TRIGGER hold AFTER INSERT ON messages FOR EACH ROW EXECUTE FUNCTION hold()
    """)
    waiting_for = partial(site.count, "pg_stat_activity WHERE datname = current_database() AND wait_event = %s")
    tokens, key = {"client": issuer.client_token(), "user": issuer.user_tokens("ada")["access_token"]}, new_key()
    post = partial(site.post, {"text": "a"}, key, bearer=tokens[writer])
    set_enabled = partial(site.database.run, oauth_clients.set_enabled, "test", "acme", "shop")

    with ThreadPoolExecutor() as background:
        posting = background.submit(post)
        wait_until(lambda: waiting_for("PgSleep"))
        disabling = background.submit(set_enabled, False)
        wait_until(lambda: waiting_for("advisory"))
        site.sql("INSERT INTO released DEFAULT VALUES")
        assert posting.result().status_code == 201
        disabling.result()

    assert [post().status_code, site.get(f"/v1/receipts/{key}", bearer=tokens[writer]).status_code] == [401, 401]
    assert [status(site, token) for token in tokens.values()] == [401, 401]
    assert site.count("messages") == 1
    set_enabled(True)
    assert post().json() == posting.result().json()


def test_the_api_starts_without_the_issuer_and_answers_503_until_it_has_keys(site, issuer):
    token = issuer.client_token()
    issuer.control(fault="down")
    site.start_api()
    with ThreadPoolExecutor() as background:
        waiting = background.submit(site.post, bearer=token)
        assert [status(site, site.key), status(site, issuer.sign(aud="other"))] == [201, 401]
        assert (waiting.result().status_code, waiting.result().json()["outcome"]) == (503, "outcome_unconfirmed")
    assert "cannot be reached" in site.api.events("issuer.unavailable")[0]["cause"]
    issuer.control(fault=None)
    assert status(site, token) == 201
