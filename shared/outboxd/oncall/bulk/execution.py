"""Runs a confirmed bulk action in short transactions. Each message is checked again under its lock."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import Delivery, State
from outboxd.errors import DatabaseBusy
from outboxd.oncall.bulk.action import BulkAction, skip_reason
from outboxd.oncall.bulk.confirmation import Started
from outboxd.oncall.context import AdminContext
from outboxd.services.save import save_deliveries
from outboxd.store import audit
from outboxd.store.bulk import candidates, runs
from outboxd.store.bulk.runs import Run
from outboxd.store.db import db_now
from outboxd.store.queue import deliveries

CHUNK = 1000
CHUNKS_AT_ONCE = 3  # So that Python works on one while the database works on the others.
TRIES = 4
# A cancel waits this long for attempts that are under way, and cancels the mail that they leave unsent.
ATTEMPT_WAIT_SECONDS = 10.0
ATTEMPT_POLL_SECONDS = 0.1


class _RunCancelled(Exception):
    pass


def execute(context: AdminContext, started: Started, on_progress: Callable[[int], object] = lambda _: None) -> Run:
    """Change the messages, and return the run. If this is interrupted, repeating the action does the rest."""
    if not started.repeated:
        if is_long(started):  # A process that is killed writes no last entry.
            context.database.run(_audit, started, ".start", "planned", lambda run: run.planned)
        try:
            _do_chunks(context, started, on_progress)
            context.database.run(runs.finish, started.run_id)
        except _RunCancelled:
            pass
        finally:
            context.database.run(_audit, started, "", "messages", lambda run: run.changed_count)
    return context.database.run(runs.get, started.run_id)


def is_long(started: Started) -> bool:
    return len(started.plan.message_ids) > CHUNK


def _audit(connection: Connection, started: Started, suffix: str, name: str, count: Callable[[Run], int]) -> None:
    run = runs.get(connection, started.run_id)
    detail = {"run": run.id, name: count(run), "selection": run.selection} | started.bulk.options()
    audit.record(connection, run.actor, run.action + suffix, run.reason, detail)


def _do_chunks(context: AdminContext, started: Started, on_progress: Callable[[int], object]) -> None:
    def do_chunk(first: int, message_ids: list[str], may_wait: bool) -> list[str]:
        for _ in range(TRIES - 1):
            try:
                return context.database.run(_do_chunk, context.actor, started, first, message_ids, may_wait)
            except DatabaseBusy:
                continue
        return context.database.run(_do_chunk, context.actor, started, first, message_ids, may_wait)

    planned, being_sent = started.plan.message_ids, list[str]()
    chunks = {first: planned[first : first + CHUNK] for first in range(0, len(planned), CHUNK)}
    pool = ThreadPoolExecutor(CHUNKS_AT_ONCE)
    try:
        for first, left in zip(chunks, pool.map(lambda at: do_chunk(at, chunks[at], True), chunks), strict=True):
            being_sent += left
            on_progress(len(chunks[first]))
    finally:
        pool.shutdown(cancel_futures=True)
    deadline = time.monotonic() + ATTEMPT_WAIT_SECONDS
    while being_sent:
        time.sleep(ATTEMPT_POLL_SECONDS)
        being_sent = do_chunk(0, being_sent, time.monotonic() < deadline)


def _do_chunk(
    connection: Connection, actor: str, started: Started, first: int, message_ids: list[str], may_wait: bool
) -> list[str]:
    """Change these messages, which start at index `first` of the plan. Return those whose attempt must end first."""
    bulk, plan = started.bulk, started.plan
    locked = {delivery.message_id: delivery for delivery in deliveries.lock(connection, message_ids)}
    now, overlap = db_now(connection), runs.ReplayOverlap(plan.asked_at, bulk.again)
    found = candidates.load(connection, message_ids, overlap)
    by_id = {message_id: candidate for candidate in found for message_id in candidate.message_ids}
    other_runs = runs.changed_since(connection, message_ids, plan.preview.as_of)

    by_risk: dict[Risk, list[Delivery]] = defaultdict(list)
    passed_over: Counter[str] = Counter()
    being_sent = []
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
        elif message_id in other_runs:
            passed_over[f"run {other_runs[message_id]} has changed it since the preview"] += 1
        elif bulk.withholds(risk):
            passed_over["it may duplicate, and duplicates were not allowed"] += 1
        elif not (delivery.lease and delivery.lease.started):
            _apply(bulk, delivery, due_at, now)
            by_risk[risk].append(delivery)
        elif may_wait:
            being_sent.append(message_id)
        else:
            passed_over["it is being sent now"] += 1

    changed = [delivery for alike in by_risk.values() for delivery in alike]
    save_deliveries(connection, changed)
    for risk, alike in by_risk.items():
        detail = {"run": started.run_id} | ({"finding": bulk.finding} if bulk.finding else {"risk": risk})
        audit.record(connection, actor, bulk.action, bulk.reason, detail, [one.message_id for one in alike])
    last_slot = None
    if bulk.action == "replay" and changed:
        runs.mark(connection, started.run_id, changed, paced=bool(bulk.rate))
        last_slot = max(now, bulk.slot(started.first_slot, first + len(message_ids) - 1))
    # Last, because it locks the run's row, on which the other chunks and a cancel all wait.
    counts = {risk.value: len(alike) for risk, alike in by_risk.items()}
    if not runs.advance(connection, started.run_id, counts, passed_over, last_slot):
        raise _RunCancelled
    return being_sent


def _apply(bulk: BulkAction, delivery: Delivery, due_at: datetime, now: datetime) -> None:
    if bulk.action == "replay":
        actions.replay(delivery, due_at, now, bulk.via and bulk.via.strip().lower())
    elif bulk.action == "cancel":
        delivery.lease = None  # It was only reserved, and its worker now cannot start it.
        actions.cancel(delivery, "operator")
    else:
        assert bulk.finding
        actions.resolve(delivery, bulk.finding)
