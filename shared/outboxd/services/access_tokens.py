"""Finds the credential that a verified access token acts under."""

import contextlib
import time

from sqlalchemy import Connection

from outboxd.auth.jwts import AccessClaims
from outboxd.errors import InvalidToken
from outboxd.mail.addresses import format_mailbox, parse_mailbox
from outboxd.store.identity import credentials, oauth_clients


def credential_of(connection: Connection, claims: AccessClaims) -> tuple[bytes, bool]:
    """Return what stands for the credential's hash, and whether it is the client's own.

    A user's token gets a credential like a browser token's, with the same limits.
    """
    client = oauth_clients.find_credential(connection, claims.client_id)
    if not (client and client.enabled):
        raise InvalidToken("This token's client is unknown or disabled. See `outboxd oauth-clients list`.")
    if claims.sub == client.subject:
        return client.secret_hash, True
    # Apart from the users of browser tokens, whose IDs the application chooses and could match the issuer's.
    scope_id = credentials.ensure_scope(connection, client.account_id, f"oauth-users:{claims.client_id}", claims.sub)
    stand_in = oauth_clients.ensure_for_user(
        connection, claims.client_id, client.id, scope_id, claims.exp, _reply_to(claims), claims.exp - time.time()
    )
    return stand_in, False


def _reply_to(claims: AccessClaims) -> str | None:
    with contextlib.suppress(ValueError):
        if claims.email_verified is True and isinstance(claims.email, str):
            return format_mailbox(parse_mailbox(claims.email))
    return None
