"""Confirms a previewed bulk action, and records its run. However often it is confirmed, there is one run."""

from datetime import datetime
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection

from outboxd.errors import IdempotencyConflict, require_text
from outboxd.oncall.bulk import planning
from outboxd.oncall.bulk.action import BulkAction
from outboxd.oncall.bulk.planning import Plan
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import as_arguments
from outboxd.store.bulk import runs
from outboxd.store.bulk.runs import NewRun
from outboxd.store.db import db_now


class Started(NamedTuple):
    run_id: int
    bulk: BulkAction
    plan: Plan
    first_slot: datetime
    repeated: bool = False  # An earlier confirmation made the run, and executes it.


def confirm(context: AdminContext, bulk: BulkAction, seen_at: datetime, key: str | None = None) -> Started:
    """Confirm the preview whose `as_of` is `seen_at`. `execution.execute` then changes the messages.

    The run touches only messages that the preview listed. `key` is its idempotency key: by default, the preview.
    """
    bulk = structs.replace(bulk, reason=require_text("reason", bulk.reason))
    bulk.check()
    plan = context.database.run(planning.stored_plan, bulk, seen_at)
    key = key or f"{plan.preview.as_of.isoformat()} {bulk.selection_hash().hex()}"
    if bulk.stops_a_run and bulk.run and not context.database.run(runs.find_by_key, key):
        context.database.run(runs.stop, bulk.run)
        # The one exception: what the stopped run has replayed since the preview is cancelled too.
        plan = context.database.run(planning.stored_plan, bulk, planning.preview(context, bulk).as_of)
    if bulk.allow_duplicates:
        plan.message_ids += plan.withheld_ids
    # Each run trims older ones, so the table stays bounded even if no admin process runs.
    context.database.run(runs.trim, len(plan.message_ids) + 1000)
    return context.database.run(_record, context.actor, bulk, plan, key)


def _record(connection: Connection, actor: str, bulk: BulkAction, plan: Plan, key: str) -> Started:
    selection = as_arguments(bulk)
    first_slot = runs.first_free_slot(connection, selection) if bulk.rate else db_now(connection)
    new = NewRun(bulk.action, actor, bulk.reason, selection, len(plan.message_ids), bulk.rate, key, bulk.fingerprint())
    if run_id := runs.start(connection, new):
        return Started(run_id, bulk, plan, first_slot)
    earlier = runs.find_by_key(connection, key)
    assert earlier
    if earlier.fingerprint != new.fingerprint:
        raise IdempotencyConflict(f"This was confirmed already, on other terms, as run {earlier.id}. Preview it again.")
    return Started(earlier.id, bulk, plan, first_slot, repeated=True)
