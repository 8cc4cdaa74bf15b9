"""Verifies each OAuth access token once, and remembers the credential that it acts under."""

import hashlib
from collections import OrderedDict
from typing import NamedTuple

from outboxd.auth import jwts
from outboxd.auth.jwts import AccessClaims, Jwt
from outboxd.config.issuers import OAuthSettings
from outboxd.errors import InvalidToken
from outboxd.net.issuer import Issuer
from outboxd.services.access_tokens import Grant, credentials_of
from outboxd.store.db import AsyncDatabase
from outboxd_api.http.bearer import bearer_secret
from outboxd_api.public.batched_lookups import BatchedLookups

MAX_TOKENS = 50_000  # Only tokens that the issuer signed for a known client are kept.


class _Verified(NamedTuple):
    secret_hash: bytes
    expires_at: float
    signer: str
    caller: tuple[str, str]


class AccessTokens:
    def __init__(self, settings: OAuthSettings, database: AsyncDatabase) -> None:
        self.issuer = Issuer(settings)
        self.lookups = BatchedLookups(database, credentials_of)
        self._audience = settings.audience
        self._verified: OrderedDict[bytes, _Verified] = OrderedDict()
        # By client ID and subject, so that a client's renewed token costs no query.
        self._clients: dict[tuple[str, str], bytes] = {}

    async def secret_hash(self, authorization: str) -> bytes:
        """Return what stands for the hash of the token's credential, which the caller must then check."""
        digest = _digest(authorization)
        verified = self._verified.get(digest)
        if not verified or verified.signer not in self.issuer.keys:
            verified = self._verified[digest] = await self._verify(Jwt(bearer_secret(authorization)))
            if len(self._verified) > MAX_TOKENS:
                self._verified.popitem(last=False)
        jwts.require_unexpired(verified.expires_at)
        return verified.secret_hash

    def forget(self, authorization: str) -> None:
        """Make the next use of a token look its client up again."""
        if verified := self._verified.pop(_digest(authorization), None):
            self._clients.pop(verified.caller, None)

    async def _verify(self, token: Jwt) -> _Verified:
        # The claims first, so that a token that is wrong whoever signed it never waits for the issuer.
        claims = jwts.access_claims(token, self._audience)
        signer = await self.issuer.verify(token)
        caller = claims.client_id, claims.sub
        return _Verified(self._clients.get(caller) or await self._look_up(claims), claims.exp, signer, caller)

    async def _look_up(self, claims: AccessClaims) -> bytes:
        if not (credential := await self.lookups.find(Grant.of(claims))):
            raise InvalidToken("This token's client is unknown or disabled. See `outboxd oauth-clients list`.")
        if credential.is_the_clients:
            self._clients[claims.client_id, claims.sub] = credential.secret_hash
        return credential.secret_hash


def _digest(authorization: str) -> bytes:
    return hashlib.sha256(authorization.encode()).digest()
