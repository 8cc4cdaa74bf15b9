"""Reads and checks an issuer's tokens: JWT access tokens (RFC 9068) and OpenID Connect ID tokens."""

import time
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from joserfc import jwk, jws
from joserfc.errors import JoseError
from msgspec import Meta, Struct

from outboxd.errors import InvalidToken

MAX_LENGTH = 32 * 1024
FAST_CLOCK_SECONDS = 60  # How far the issuer's clock may be ahead of ours. Expiry has no such allowance.

# Asymmetric only, so that a published key can never serve as a shared secret.
_ALGORITHMS = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]
_REGISTRY = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
_REGISTRY.max_header_length = _REGISTRY.max_signature_length = MAX_LENGTH  # A header may hold certificates.
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, RecursionError)

Identifier = Annotated[str, Meta(min_length=1, max_length=255, pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z")]
Time = Annotated[float, Meta(ge=0, le=1e11)]


class Header(Struct):
    alg: str
    typ: str = ""
    kid: str | None = None

    @property
    def is_access_token(self) -> bool:
        return self.typ.lower().removeprefix("application/") == "at+jwt"


class Claims(Struct, kw_only=True):
    iss: str
    sub: Identifier
    aud: str | list[str]
    exp: Time
    nbf: Time = 0


class AccessClaims(Claims, kw_only=True):
    client_id: Identifier
    cnf: Any = None
    email: Any = None
    email_verified: Any = None


class IdClaims(Claims, kw_only=True):
    nonce: str
    azp: str | None = None


Kind = TypeVar("Kind", bound=Claims)


class Jwt:
    """A token as it was presented. Nothing in it is to be trusted until `signer` has found its key."""

    def __init__(self, token: str) -> None:
        if len(token) > MAX_LENGTH:
            raise InvalidToken(f"This token has more than {MAX_LENGTH:,} characters.")
        try:
            self._signed = jws.extract_compact(token.encode(), registry=_REGISTRY)
            self.header = msgspec.convert(self._signed.headers(), Header)
            self.payload = msgspec.json.decode(self._signed.payload, type=dict[str, Any])
        except (*_MALFORMED, msgspec.DecodeError):
            raise InvalidToken("This token is not a signed JWT.") from None
        if self.header.alg not in _ALGORITHMS:
            raise InvalidToken(f"This token must be signed with one of {', '.join(_ALGORITHMS)}.")

    def signer(self, keys: Mapping[str, jwk.Key]) -> str | None:
        """Return the name of the key that signed it, or None if none of these did."""
        for name, key in keys.items():
            try:
                if self.header.kid in (None, key.kid) and jws.validate_compact(self._signed, key, registry=_REGISTRY):
                    return name
            except _MALFORMED:  # Such as a key of another type, or one for encryption.
                continue
        return None


def import_keys(published: Iterable[dict[str, Any]]) -> dict[str, jwk.Key]:
    """Return the keys of a key set, each under a name that changes if the key does. Unusable ones are left out."""
    keys = {}
    for one in published:
        try:
            key = jwk.import_key(one)
        except _MALFORMED:
            continue
        if key.key_type != "oct":
            keys[f"{key.thumbprint()} {key.kid}"] = key
    return keys


def access_claims(token: Jwt, audience: str) -> AccessClaims:
    if not token.header.is_access_token:
        raise InvalidToken("This is not an access token: its `typ` must be at+jwt. An ID token cannot be used here.")
    claims = _current_claims(token, AccessClaims, audience)
    if claims.cnf is not None:
        raise InvalidToken("This token is bound to a key or a certificate. Ask the issuer for a bearer token.")
    return claims


def id_claims(token: Jwt, client_id: str, nonce: str) -> IdClaims:
    claims = _current_claims(token, IdClaims, client_id)
    if token.header.is_access_token or claims.azp not in (None, client_id) or claims.nonce != nonce:
        raise InvalidToken("This ID token was not made for this sign-in.")
    return claims


def require_unexpired(expires_at: float) -> None:
    if expires_at <= time.time():
        raise InvalidToken("This token has expired.")


def _current_claims(token: Jwt, kind: type[Kind], audience: str) -> Kind:
    try:
        claims = msgspec.convert(token.payload, kind)
    except msgspec.ValidationError as error:  # Its text names the claim, and never quotes a value.
        raise InvalidToken(f"This token's claims are not valid: {error}.") from None
    if audience not in ([claims.aud] if isinstance(claims.aud, str) else claims.aud):
        raise InvalidToken(f"This token is for another audience. Its `aud` must name {audience}.")
    require_unexpired(claims.exp)
    if claims.nbf > time.time() + FAST_CLOCK_SECONDS:
        raise InvalidToken("This token is not valid yet.")
    return claims
