"""Reads the Authorization header."""

from outboxd.errors import Unauthorized


def bearer_secret(authorization: str) -> str:
    match authorization.split():
        case [scheme, secret] if scheme.lower() == "bearer":
            return secret
    raise Unauthorized("Send the header `Authorization: Bearer KEY`.")
