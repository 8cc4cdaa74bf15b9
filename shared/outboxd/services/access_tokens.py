"""Finds the credentials that verified access tokens act under."""

import contextlib
import time
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from outboxd.auth.jwts import AccessClaims
from outboxd.mail.addresses import format_mailbox, parse_mailbox
from outboxd.store.identity import credentials, oauth_clients
from outboxd.store.identity.credentials import Scope
from outboxd.store.identity.oauth_clients import UserCredential


class TokenCredential(NamedTuple):
    secret_hash: bytes  # What stands for one.
    is_the_clients: bool


class Grant(NamedTuple):
    """What matters here of a verified token."""

    client_id: str
    subject: str
    expires_at: float
    reply_to: str | None

    @classmethod
    def of(cls, claims: AccessClaims) -> "Grant":
        return cls(claims.client_id, claims.sub, claims.exp, _verified_address(claims))


def credentials_of(connection: Connection, grants: Collection[Grant]) -> dict[Grant, TokenCredential]:
    """Return each grant's credential, unless its client is unknown or disabled.

    A user's token gets a credential like a browser token's, and so has the same limits.
    """
    clients = oauth_clients.enabled_credentials(connection, {grant.client_id for grant in grants})
    found, scopes = {}, {}
    for grant in grants:
        if (client := clients.get(grant.client_id)) and grant.subject == client.subject:
            found[grant] = TokenCredential(client.secret_hash, is_the_clients=True)
        elif client:
            # Apart from the users of browser tokens, whose IDs the application chooses and could match the issuer's.
            scopes[grant] = Scope(client.account_id, f"oauth-users:{grant.client_id}", grant.subject)
    if scopes:
        scope_ids, now = credentials.ensure_scopes(connection, scopes.values()), time.time()
        users = [
            UserCredential(
                clients[grant.client_id].id, scope_ids[scope], grant.expires_at, grant.expires_at - now, grant.reply_to
            )
            for grant, scope in scopes.items()
        ]
        for grant, stand_in in zip(scopes, oauth_clients.ensure_for_users(connection, users), strict=True):
            found[grant] = TokenCredential(stand_in, is_the_clients=False)
    return found


def _verified_address(claims: AccessClaims) -> str | None:
    with contextlib.suppress(ValueError):
        if claims.email_verified is True and isinstance(claims.email, str):
            return format_mailbox(parse_mailbox(claims.email))
    return None
