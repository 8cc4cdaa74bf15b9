"""Carries out a plan in short transactions, judging each message again under its lock."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import NamedTuple

from msgspec import structs
from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import Delivery
from outboxd.errors import DatabaseBusy
from outboxd.oncall.bulk import action, planning
from outboxd.oncall.bulk.action import ActionContext, BulkAction
from outboxd.oncall.bulk.planning import Plan
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import require_text
from outboxd.store import audit
from outboxd.store.bulk import candidates, runs
from outboxd.store.bulk.runs import Run
from outboxd.store.db.modes import SEARCH
from outboxd.store.queue import deliveries

CHUNK = 1000
CHUNKS_AT_ONCE = 3  # One is in Python's hands while the others are in the database's.
TRIES = 4
DROPPED = "it has changed since, or another run has replayed it"


class Started(NamedTuple):
    run_id: int
    plan: Plan
    first_slot: datetime


class _RunCancelled(Exception):
    pass


def start(context: AdminContext, plan: Plan, reason: str, shown: int = 0) -> Started:
    """Records the run; `execute` changes the mail. If an earlier preview had `shown` more, the run says so."""
    bulk = structs.replace(plan.bulk, reason=require_text("reason", reason))
    if bulk.stops_a_run and bulk.run:
        context.database.run(runs.stop, bulk.run)
        plan = planning.plan(context, bulk)  # To take in what it has done since the preview.
    plan = plan._replace(bulk=bulk)
    # Runs clear up after older ones, so the marks stay bounded whether or not an admin process runs.
    context.database.run(runs.trim, plan.preview.count + CHUNK, mode=SEARCH)
    return context.database.run(_record, context.actor, plan, max(0, shown - plan.preview.count))


def execute(context: AdminContext, started: Started, on_progress: Callable[[int], object] = lambda _: None) -> Run:
    """If this is interrupted, what it has committed stands, and the same order takes up the rest."""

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


def _record(connection: Connection, actor: str, plan: Plan, dropped: int) -> Started:
    bulk, count = plan.bulk, plan.preview.count
    first_slot = runs.first_free_slot(connection, bulk.reason) if bulk.rate else deliveries.now(connection)
    run_id = runs.start(connection, bulk.action, actor, bulk.reason, bulk.arguments(), count + dropped)
    runs.advance(connection, run_id, {}, {DROPPED: dropped}, None)
    options = {name: getattr(bulk, name) for name in ("finding", "allow_duplicates", "rate", "again")}
    detail = {"run": run_id, "messages": count, "selection": bulk.arguments()}
    detail |= {name: value for name, value in options.items() if value}
    audit.record(connection, actor, bulk.action, reason=bulk.reason, detail=detail)
    return Started(run_id, plan, first_slot)


def _do_chunk(connection: Connection, actor: str, started: Started, first: int) -> int:
    bulk, message_ids = started.plan.bulk, started.plan.message_ids[first : first + CHUNK]
    locked = {delivery.message_id: delivery for delivery in deliveries.lock(connection, message_ids)}
    now = deliveries.now(connection)
    taken = runs.taken(connection, message_ids, runs.ReplayOverlap(started.plan.asked_at, bulk.again))
    scheduled = candidates.scheduled(connection, locked.values())

    by_risk: dict[Risk, list[Delivery]] = defaultdict(list)
    passed_over: Counter[str] = Counter()
    for index, message_id in enumerate(message_ids, first):
        if (delivery := locked.get(message_id)) is None:
            passed_over["it has been pruned"] += 1
            continue
        circumstances = ActionContext(now, taken.get(message_id), scheduled.get(message_id))
        due_at = action.due_time(delivery, max(now, bulk.slot(started.first_slot, index)), circumstances)
        risk, _ = actions.replay_risk(delivery, due_at)
        if obstacle := action.obstacle(bulk, delivery, circumstances):
            passed_over[obstacle.reason] += 1
        elif action.is_withheld(bulk, risk):
            passed_over[action.MAY_DUPLICATE.reason] += 1
        else:
            _apply(bulk, delivery, due_at, now)
            by_risk[risk].append(delivery)

    changed = [delivery for alike in by_risk.values() for delivery in alike]
    deliveries.save(connection, changed)
    for risk, alike in by_risk.items():
        detail = {"run": started.run_id} | ({"finding": bulk.finding} if bulk.finding else {"risk": risk})
        ids = [delivery.message_id for delivery in alike]
        audit.record(connection, actor, bulk.action, reason=bulk.reason, detail=detail, message_ids=ids)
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
        actions.replay(delivery, due_at, now)
    elif bulk.action == "cancel":
        actions.cancel(delivery, "operator")
    else:
        assert bulk.finding
        actions.resolve(delivery, bulk.finding)
