"""Lets people into the console on an issuer's word, with the role that their groups give them."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import Connection

from outboxd.auth.claims import claim
from outboxd.auth.secrets import hash_secret, new_secret
from outboxd.config.issuers import SsoSettings
from outboxd.errors import Forbidden, NotFound, require_text
from outboxd.store import audit
from outboxd.store.db import db_now
from outboxd.store.identity import sso_sessions
from outboxd.store.identity.operators import Operator, Role

SESSION_PREFIX = "obp"
MAX_NAME_LENGTH = 255


def sign_in(connection: Connection, settings: SsoSettings, claims: Mapping[str, Any]) -> str:
    """Open a session for the person whom these verified claims describe, and return its secret."""
    name, groups = _name_of(settings, claims), _groups_of(settings, claims)
    if not (access := _access_of(settings, groups)):
        missing = claim(claims, settings.groups_claim) is None
        cause = f"the issuer sent no `{settings.groups_claim}` claim" if missing else "none of your groups has a role"
        raise Forbidden(f"You signed in as {name}, but {cause}. Ask whoever runs outboxd for access.")
    session, operator = new_secret(SESSION_PREFIX), Operator(name, access[0], db_now(connection), None, by_sso=True)
    sso_sessions.insert(connection, hash_secret(session), name, claims["sub"], groups, settings.session_seconds)
    audit.record(connection, operator.actor, "console.sign_in", detail={"subject": claims["sub"], "groups": groups})
    return session


def operator_of(connection: Connection, settings: SsoSettings | None, session: str) -> Operator | None:
    """Return whose session this is. The role follows today's settings, so taking a group out ends its sessions."""
    found = sso_sessions.find(connection, hash_secret(session))
    if not (settings and found and (access := _access_of(settings, found.groups))):
        return None
    role, accounts = access
    return Operator(found.name, role, found.created_at, None, accounts, by_sso=True)


def revoke_sessions(connection: Connection, actor: str, person: str) -> int:
    """End all of one person's sessions, and return how many there were. Only the issuer can stop the next sign-in."""
    person = require_text("name", person)
    if not (count := sso_sessions.delete_all_of(connection, person)):
        raise NotFound(f"{person} has no session. See `outboxd sessions list`.")
    audit.record(connection, actor, "session.revoke", detail={"person": person, "sessions": count})
    return count


def _name_of(settings: SsoSettings, claims: Mapping[str, Any]) -> str:
    """Fall back on the subject. An address that the issuer calls unverified could be anyone's."""
    name = claim(claims, settings.name_claim)
    unverified = settings.name_claim == "email" and claims.get("email_verified") in (False, "false")
    is_usable = isinstance(name, str) and 0 < len(name.strip()) <= MAX_NAME_LENGTH and name.isprintable()
    return str(name.strip() if is_usable and not unverified else claims["sub"])


def _groups_of(settings: SsoSettings, claims: Mapping[str, Any]) -> list[str]:
    given = claim(claims, settings.groups_claim)
    return sorted(
        group for group in settings.known_groups() if group in (given if isinstance(given, list) else [given])
    )


def _access_of(settings: SsoSettings, groups: Collection[str]) -> tuple[Role, list[str] | None] | None:
    """Return the highest role that these groups give, and the only accounts that it is for."""
    roles = {
        Role.ADMIN: settings.admin_groups,
        Role.OPERATOR: settings.operator_groups,
        Role.VIEWER: settings.viewer_groups,
    }
    for role, members in roles.items():
        if set(members).intersection(groups):
            return role, None
    accounts = [name for name, members in settings.account_viewer_groups.items() if set(members).intersection(groups)]
    return (Role.VIEWER, accounts) if accounts else None
