"""Pauses and resumes sending for a provider or an account. Mail is still accepted, and waits without using retries."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import Connection

from outboxd.errors import WrongState, require_text
from outboxd.services import health
from outboxd.store import audit, pauses
from outboxd.store.identity import accounts
from outboxd.store.pauses import PauseState, PauseTarget
from outboxd.store.queue import providers, workers


class PauseChange(Struct):
    target: PauseTarget
    name: str
    paused: bool
    changed: bool
    version: int


def set_paused(
    connection: Connection,
    actor: str,
    target: PauseTarget,
    name: str,
    paused: bool,
    reason: str | None,
    configured_providers: Collection[str],
    seen_version: int | None = None,
) -> PauseChange:
    """Pause or resume. A pause needs a reason. A provider in the settings can be paused before any worker has run.

    Resuming a provider also closes its circuit breakers, and ends any throttle. With `seen_version`, it raises
    WrongState if someone has paused or resumed it since then, unless that did just what is asked now.
    """
    reason = require_text("reason", reason or "") if paused or reason else None
    name = require_text(target, name)
    if target == "provider":
        name = providers.known_name(connection, name, configured_providers)
        providers.register(connection, [name])
    else:
        accounts.get_by_name(connection, name)
    before, wanted = pauses.lock(connection, target, name), reason if paused else None
    changed = before.reason != wanted
    if seen_version not in (None, before.version):
        if changed:
            raise WrongState(_describe_change(target, before))
    elif target == "provider" and not paused:
        changed |= _clear_trouble(connection, name)
    if changed:
        pauses.set_pause(connection, target, name, wanted)
        audit.record(connection, actor, f"{target}.{'pause' if paused else 'resume'}", reason, {target: name})
    return PauseChange(target, name, paused, changed, before.version + changed)


def _describe_change(target: PauseTarget, now: PauseState) -> str:
    change = f"paused: {now.reason}" if now.paused_at else "resumed."
    return f"Nothing was done. Since you looked, {target} {now.name} has been {change}"


def _clear_trouble(connection: Connection, provider: str) -> bool:
    """Make every worker try the provider afresh. Return whether any was avoiding it."""
    was_open = health.reset(connection, provider)
    providers.note_resumed(connection, provider)
    views = [worker.providers.get(provider) for worker in workers.list_all(connection) if worker.live]
    return was_open or any(view and view.trouble for view in views)
