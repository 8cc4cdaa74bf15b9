"""Stops and restarts sending for a provider or an account. Mail is still accepted, and waits at no cost."""

from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.oncall import fleet
from outboxd.oncall.context import Desk
from outboxd.oncall.filters import require_text
from outboxd.store import audit
from outboxd.store.identity import accounts
from outboxd.store.queue import providers

Target = Literal["provider", "account"]


class Switched(Struct):
    target: Target
    name: str
    paused: bool
    changed: bool


def pause(desk: Desk, target: Target, name: str, reason: str) -> Switched:
    return desk.database.run(_switch, desk, target, name, True, require_text("reason", reason))


def resume(desk: Desk, target: Target, name: str, reason: str | None = None) -> Switched:
    return desk.database.run(_switch, desk, target, name, False, require_text("reason", reason) if reason else None)


def _switch(
    connection: Connection, desk: Desk, target: Target, given: str, paused: bool, reason: str | None
) -> Switched:
    name = require_text(target, given)
    if target == "provider":
        name = fleet.known_provider(connection, desk, name)
        providers.register(connection, [name])
        changed = providers.set_pause(connection, name, reason if paused else None)
    else:
        changed = accounts.set_pause(connection, accounts.named(connection, name).name, reason if paused else None)
    if changed:
        action = f"{target}.{'pause' if paused else 'resume'}"
        audit.record(connection, desk.actor, action, reason=reason, detail={target: name})
    return Switched(target, name, paused, changed)
