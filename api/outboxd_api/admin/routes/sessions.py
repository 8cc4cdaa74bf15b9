"""Console sessions from single sign-on."""

from outboxd.services import sso
from outboxd.store.identity.sso_sessions import SsoSession, list_all
from outboxd_api.admin.access import AsAdmin
from outboxd_api.admin.api_router import ApiRouter

router = ApiRouter("Single sign-on")


@router.get("/sessions")
def list_sessions(context: AsAdmin) -> list[SsoSession]:
    return context.database.run(list_all)


@router.delete("/sessions/{name:path}")
def revoke_sessions(context: AsAdmin, name: str) -> None:
    """End all the sessions of the person with this name or subject."""
    context.database.run(sso.revoke_sessions, context.actor, name)
