"""Confirms a previewed bulk action, and runs it in short transactions. Each message is checked again under its lock."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import Delivery, State
from outboxd.errors import DatabaseBusy, require_text
from outboxd.oncall.bulk import planning
from outboxd.oncall.bulk.action import BulkAction, skip_reason
from outboxd.oncall.bulk.planning import Plan
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import as_arguments
from outboxd.services.save import save_deliveries
from outboxd.store import audit
from outboxd.store.bulk import candidates, runs
from outboxd.store.bulk.runs import Run
from outboxd.store.db import db_now
from outboxd.store.queue import deliveries
from outboxd.store.reports.message_filter import MessageFilter

CHUNK = 1000
CHUNKS_AT_ONCE = 3  # So that Python works on one while the database works on the others.
TRIES = 4


class Started(NamedTuple):
    run_id: int
    bulk: BulkAction
    plan: Plan
    first_slot: datetime


class _RunCancelled(Exception):
    pass


def start(context: AdminContext, bulk: BulkAction, seen_at: datetime) -> Started:
    """Confirm the preview whose `as_of` is `seen_at`, and record its run. `execute` then changes the messages.

    The run touches only messages that the preview listed, so mail that has joined the selection since is left out.
    """
    bulk = structs.replace(bulk, reason=require_text("reason", bulk.reason))
    bulk.check()
    plan = context.database.run(planning.stored_plan, bulk, seen_at)
    if bulk.stops_a_run and bulk.run:
        context.database.run(runs.stop, bulk.run)
        # The one exception: what the stopped run has replayed since the preview is cancelled too.
        plan = context.database.run(planning.stored_plan, bulk, planning.preview(context, bulk).as_of)
    if bulk.allow_duplicates:
        plan.message_ids += plan.withheld_ids
    # Each run trims older ones, so the table stays bounded even if no admin process runs.
    context.database.run(runs.trim, len(plan.message_ids) + CHUNK)
    return context.database.run(_record, context.actor, bulk, plan)


def execute(context: AdminContext, started: Started, on_progress: Callable[[int], object] = lambda _: None) -> Run:
    """Change the messages, and return the run. If this is interrupted, repeating the action does the rest."""

    def do_chunk(first: int) -> int:
        for _ in range(TRIES - 1):
            try:
                return context.database.run(_do_chunk, context.actor, started, first)
            except DatabaseBusy:
                continue
        return context.database.run(_do_chunk, context.actor, started, first)

    pool = ThreadPoolExecutor(CHUNKS_AT_ONCE)
    try:
        for handled in pool.map(do_chunk, range(0, len(started.plan.message_ids), CHUNK)):
            on_progress(handled)
        context.database.run(runs.finish, started.run_id)
    except _RunCancelled:
        pass
    finally:
        pool.shutdown(cancel_futures=True)
    return context.database.run(runs.get, started.run_id)


def _record(connection: Connection, actor: str, bulk: BulkAction, plan: Plan) -> Started:
    count, selection = len(plan.message_ids), as_arguments(bulk)
    first_slot = runs.first_free_slot(connection, bulk.reason) if bulk.rate else db_now(connection)
    run_id = runs.start(connection, bulk.action, actor, bulk.reason, selection, count)
    options = {
        name: value
        for name in ("finding", "allow_duplicates", "rate", "again", "via")
        if (value := getattr(bulk, name))
    }
    detail = {"run": run_id, "messages": count, "selection": selection} | options
    audit.record(connection, actor, bulk.action, bulk.reason, detail)
    return Started(run_id, bulk, plan, first_slot)


def _do_chunk(connection: Connection, actor: str, started: Started, first: int) -> int:
    bulk, message_ids = started.bulk, started.plan.message_ids[first : first + CHUNK]
    locked = {delivery.message_id: delivery for delivery in deliveries.lock(connection, message_ids)}
    now, overlap = db_now(connection), runs.ReplayOverlap(started.plan.asked_at, bulk.again)
    found = candidates.load(connection, MessageFilter(ids=message_ids), overlap)
    by_id = {message_id: candidate for candidate in found for message_id in candidate.message_ids}

    by_risk: dict[Risk, list[Delivery]] = defaultdict(list)
    passed_over: Counter[str] = Counter()
    for index, message_id in enumerate(message_ids, first):
        if (delivery := locked.get(message_id)) is None:
            passed_over["it has been pruned"] += 1
            continue
        candidate, due_at = by_id[message_id], max(now, bulk.slot(started.first_slot, index))
        if candidate.send_at and delivery.state is State.CANCELLED:
            due_at = max(due_at, candidate.send_at)  # Cancelled mail goes back on its sender's schedule.
        risk, _ = actions.replay_risk(delivery, due_at, bulk.via)
        if reason := skip_reason(bulk, candidate, now):
            passed_over[reason.text] += 1
        elif bulk.withholds(risk):
            passed_over["it may duplicate, and duplicates were not allowed"] += 1
        else:
            _apply(bulk, delivery, due_at, now)
            by_risk[risk].append(delivery)

    changed = [delivery for alike in by_risk.values() for delivery in alike]
    save_deliveries(connection, changed)
    for risk, alike in by_risk.items():
        detail = {"run": started.run_id} | ({"finding": bulk.finding} if bulk.finding else {"risk": risk})
        audit.record(connection, actor, bulk.action, bulk.reason, detail, [one.message_id for one in alike])
    last_slot = None
    if bulk.action == "replay" and changed:
        runs.mark(connection, started.run_id, changed)
        last_slot = max(now, bulk.slot(started.first_slot, first + len(message_ids) - 1))
    # Last, because it locks the run's row, on which the other chunks and a cancel all wait.
    counts = {risk.value: len(alike) for risk, alike in by_risk.items()}
    if not runs.advance(connection, started.run_id, counts, passed_over, last_slot):
        raise _RunCancelled
    return len(message_ids)


def _apply(bulk: BulkAction, delivery: Delivery, due_at: datetime, now: datetime) -> None:
    if bulk.action == "replay":
        actions.replay(delivery, due_at, now, bulk.via and bulk.via.strip().lower())
    elif bulk.action == "cancel":
        actions.cancel(delivery, "operator")
    else:
        assert bulk.finding
        actions.resolve(delivery, bulk.finding)
