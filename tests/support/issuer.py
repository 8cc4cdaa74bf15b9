"""A real OAuth and OpenID Connect issuer on loopback: npm's oidc-provider."""

import base64
import contextlib
import functools
import hashlib
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import HOST, free_port, is_listening
from tests.support.npm import npm_folder

AUDIENCE = "https://mail.example.com"
SECRET = "a secret: with + and %"  # Basic authentication must escape these.
APP_CALLBACK = f"http://{HOST}/app"  # Never fetched.
PEOPLE = {
    "ada": {"email": "ada@example.org", "email_verified": True, "groups": ["staff", "on-call"]},
    "bob": {"email": "bob@example.org", "email_verified": False, "groups": ["staff"]},
}


@functools.cache
def signing_key(name):
    return RSAKey.generate_key(2048, {"kid": name})


class Issuer(contextlib.ExitStack):
    """Its clients are `shop`, `billing` and `console`."""

    def __init__(self, folder):
        super().__init__()
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        self.http = self.enter_context(httpx.Client(trust_env=False, verify=False, timeout=30))
        script = Path(__file__).with_suffix(".mjs").read_text()
        command = ["node", "--input-type=module", "--eval", script, str(port)]
        child = Child("The issuer", command, folder / "issuer.log", cwd=npm_folder("oidc-provider"))
        self.enter_context(child).wait_until(lambda: is_listening(port))
        self.reset()

    def reset(self):
        self.control(fault=None, people=PEOPLE, keyFetches=0)
        self.configure()

    def control(self, **changes):
        """`fault` is "down", "silent" or None."""
        return self.http.post(f"{self.url}/control", json=changes).raise_for_status().json()

    def configure(self, keys=("first",), redirect_uri=APP_CALLBACK, claims_in_id_token=False, **console):
        """Publishes these keys, and signs with the first."""
        client = {"client_secret": SECRET, "redirect_uris": [redirect_uri]}
        grants = {"grant_types": ["authorization_code", "client_credentials"]}
        clients = [client | grants | {"client_id": name} for name in ("shop", "billing")]
        self.control(
            keys=[signing_key(name).as_dict(private=True) for name in keys],
            clients=[*clients, client | {"client_id": "console"} | console],
            claimsInIdToken=claims_in_id_token,
        )

    def settings(self, **more):
        return {"issuer": self.url, "audience": AUDIENCE} | more

    def sso_settings(self, console_url, **more):
        """Also lets the console's client return to that URL."""
        self.configure(redirect_uri=f"{console_url}/sso-callback")
        client = {"issuer": self.url, "client_id": "console", "client_secret": SECRET, "console_url": console_url}
        return client | {"operator_groups": ["on-call"]} | more

    def client_token(self, client="shop", audience=AUDIENCE):
        return self._tokens(client, grant_type="client_credentials", resource=audience)["access_token"]

    def user_tokens(self, user, client="shop"):
        """Goes through the code flow. Returns the answer, with `access_token` and `id_token`."""
        verifier = "v" * 43
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        query = {"client_id": client, "response_type": "code", "scope": "openid mail", "resource": AUDIENCE}
        query |= {"redirect_uri": APP_CALLBACK, "code_challenge": challenge, "code_challenge_method": "S256"}
        [code] = parse_qs(urlsplit(self.sign_in(httpx.URL(f"{self.url}/auth", params=query), user)).query)["code"]
        form = {"code": code, "code_verifier": verifier, "redirect_uri": APP_CALLBACK}
        return self._tokens(client, grant_type="authorization_code", **form)

    def sign_in(self, authorization_url, user):
        """Returns the address that the issuer then sends the browser to."""
        self.http.cookies.clear()
        login_page = self.http.get(authorization_url).next_request.url
        resume = self.http.get(login_page, params={"login": user}).next_request.url
        return self.http.get(resume).headers["Location"]

    def sign(self, header=(), key="first", **claims):
        """An access token under the issuer's key, with claims that it would not give. None leaves one out."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "shop", "client_id": "shop", "exp": time.time() + 600}
        header = {"alg": "RS256", "typ": "at+jwt", "kid": key} | dict(header)
        given = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(header, given, signing_key(key))

    def _tokens(self, client, **form):
        form |= {"client_id": client, "client_secret": SECRET}
        return self.http.post(f"{self.url}/token", data=form).raise_for_status().json()


@pytest.fixture(scope="session")
def running_issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as running:
        yield running


@pytest.fixture
def issuer(running_issuer):
    running_issuer.reset()
    return running_issuer
