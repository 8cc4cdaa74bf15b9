"""Stops and restarts sending for a provider or an account. Mail is still accepted, and waits at no cost."""

from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.oncall import fleet
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import require_text
from outboxd.store import audit
from outboxd.store.identity import accounts
from outboxd.store.queue import providers

PauseTarget = Literal["provider", "account"]


class PauseChange(Struct):
    target: PauseTarget
    name: str
    paused: bool
    changed: bool


def pause(context: AdminContext, target: PauseTarget, name: str, reason: str) -> PauseChange:
    return context.database.run(_set_pause, context, target, name, True, require_text("reason", reason))


def resume(context: AdminContext, target: PauseTarget, name: str, reason: str | None = None) -> PauseChange:
    return context.database.run(
        _set_pause, context, target, name, False, require_text("reason", reason) if reason else None
    )


def _set_pause(
    connection: Connection, context: AdminContext, target: PauseTarget, given: str, paused: bool, reason: str | None
) -> PauseChange:
    name = require_text(target, given)
    if target == "provider":
        name = fleet.known_provider(connection, context, name)
        providers.register(connection, [name])
        changed = providers.set_pause(connection, name, reason if paused else None)
    else:
        changed = accounts.set_pause(
            connection, accounts.get_by_name(connection, name).name, reason if paused else None
        )
    if changed:
        action = f"{target}.{'pause' if paused else 'resume'}"
        audit.record(connection, context.actor, action, reason=reason, detail={target: name})
    return PauseChange(target, name, paused, changed)
