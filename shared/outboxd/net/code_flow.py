"""OpenID Connect's authorization code flow, with PKCE, for the console."""

import base64
import hashlib
import secrets
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from msgspec import Struct
from yarl import URL

from outboxd.auth import jwts
from outboxd.auth.claims import claim
from outboxd.config.issuers import SsoSettings
from outboxd.errors import InvalidToken
from outboxd.net import discovery
from outboxd.net.discovery import Metadata
from outboxd.net.issuer import Issuer

CALLBACK_PATH = "/sso-callback"


class Attempt(NamedTuple):
    """One sign-in. Only the browser that began it has `secret`, so the server keeps nothing until it ends."""

    secret: str

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_urlsafe(32))

    @property
    def state(self) -> str:
        return _hashed(f"state {self.secret}")

    @property
    def nonce(self) -> str:
        return _hashed(f"nonce {self.secret}")

    @property
    def verifier(self) -> str:
        return _hashed(f"verifier {self.secret}")


class Tokens(Struct):
    id_token: str
    access_token: str


class CodeFlow:
    def __init__(self, settings: SsoSettings) -> None:
        self.settings, self.issuer = settings, Issuer(settings)

    async def authorization_url(self, attempt: Attempt) -> str:
        endpoint = discovery.checked_endpoint("sign-in page", (await self.issuer.metadata()).authorization_endpoint)
        query = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": self.settings.console_url + CALLBACK_PATH,
            "scope": " ".join(dict.fromkeys(["openid", *self.settings.scope.replace(",", " ").split()])),
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": _hashed(attempt.verifier),
            "code_challenge_method": "S256",
        }
        return str(URL(endpoint).update_query(query))

    async def claims(self, attempt: Attempt, code: str) -> dict[str, Any]:
        """Redeem a code, and return the claims of the person who signed in."""
        metadata = await self.issuer.metadata()
        tokens = await redeem(self.settings, metadata, attempt, code)
        token = jwts.Jwt(tokens.id_token)
        subject = jwts.id_claims(token, self.settings.client_id, attempt.nonce).sub
        await self.issuer.verify(token)
        wanted = (self.settings.name_claim, self.settings.groups_claim)
        if not metadata.userinfo_endpoint or all(claim(token.payload, name) is not None for name in wanted):
            return token.payload
        # Many issuers keep the ID token small, and give the rest only here.
        more = await discovery.call(
            self.settings,
            "userinfo endpoint",
            metadata.userinfo_endpoint,
            dict[str, Any],
            authorization=f"Bearer {tokens.access_token}",
        )
        if more.get("sub") != subject:
            raise InvalidToken("The issuer's userinfo is about another person than its ID token.")
        return more | token.payload


async def redeem(settings: SsoSettings, metadata: Metadata, attempt: Attempt, code: str) -> Tokens:
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "code_verifier": attempt.verifier,
        "redirect_uri": settings.console_url + CALLBACK_PATH,
    }
    secret, authorization = settings.client_secret and settings.client_secret.get_secret_value(), None
    if secret and "client_secret_basic" in metadata.token_endpoint_auth_methods_supported:
        login = f"{quote(settings.client_id, safe='')}:{quote(secret, safe='')}"  # RFC 6749, 2.3.1.
        authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
    else:
        form |= {"client_id": settings.client_id} | ({"client_secret": secret} if secret else {})
    return await discovery.call(settings, "token endpoint", metadata.token_endpoint, Tokens, form, authorization)


def _hashed(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
