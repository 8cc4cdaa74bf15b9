"""Status, statistics, search, the audit trail, bulk actions and pauses."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import Header
from msgspec import Meta, Struct

from outboxd.intake import idempotency
from outboxd.oncall import explain, search, stats, status, trail
from outboxd.oncall.bulk import confirmation, execution, planning, reports
from outboxd.oncall.bulk.action import BulkAction
from outboxd.oncall.outcomes import ListedMessage
from outboxd.oncall.stats import StatsQuery
from outboxd.oncall.trail import AuditFilter
from outboxd.services.pauses import PauseChange
from outboxd.store import audit, pauses
from outboxd.store.pauses import PauseState, PauseTarget
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_api.admin.access import AsOperator, AsViewer, OperatorAuth, require_operator, serves_limited_viewers
from outboxd_api.admin.api_router import ApiRouter
from outboxd_api.admin.parameters import Limit

router = ApiRouter("On-call")

Targets = Literal["providers", "accounts"]
_TARGETS: dict[Targets, PauseTarget] = {"providers": "provider", "accounts": "account"}


class MessagePage(Struct):
    messages: list[ListedMessage]
    next_cursor: str | None
    total: int | None


class RunRequest(BulkAction, frozen=True, kw_only=True):
    dry_run: bool = False
    seen_at: Annotated[datetime, Meta(tz=True)] | None = None


class RunResult(Struct):
    preview: planning.Preview
    run: reports.RunReport | None


class Pauses(Struct):
    providers: list[PauseState]
    accounts: list[PauseState]


class Switch(Struct, forbid_unknown_fields=True):
    reason: str = ""
    seen_version: int | None = None


@router.get("/status")
def get_status(context: AsViewer) -> status.Status:
    return status.read(context)


@router.get("/stats")
@serves_limited_viewers
def get_stats(context: AsViewer, query: StatsQuery) -> stats.Stats:
    return stats.read(context, query)


@router.get("/messages")
@serves_limited_viewers
def list_messages(context: AsViewer, query: MessageFilter, limit: Limit = 50, cursor: str | None = None) -> MessagePage:
    found = search.search(context, query, limit, cursor, with_total=not cursor)
    return MessagePage(found.messages, found.next_cursor, found.total)


@router.get("/messages/{reference:path}")
@serves_limited_viewers
def explain_message(context: AsViewer, reference: str) -> explain.Explanation:
    return explain.explain(context, reference)


@router.get("/audit")
def search_audit(context: AsViewer, query: AuditFilter, limit: Limit = 50) -> list[audit.Entry]:
    return context.database.run(trail.search, query, limit)


@router.get("/runs")
def list_runs(context: AsViewer, limit: Limit = 50) -> list[reports.RunSummary]:
    return context.database.run(reports.latest, limit)


@router.get("/runs/{run_id}")
def get_run(context: AsViewer, run_id: int) -> reports.RunReport:
    return context.database.run(reports.report, run_id)


@router.post("/runs")
def start_run(
    access: OperatorAuth, body: RunRequest, idempotency_key: Annotated[str | None, Header()] = None
) -> RunResult:
    """Replay, cancel or resolve messages, and answer when the run has finished. A viewer may ask for a dry run."""
    bulk = BulkAction(**{name: getattr(body, name) for name in BulkAction.__struct_fields__})
    if body.dry_run:
        return RunResult(planning.preview(access.context, bulk), None)
    context = require_operator(access)
    key = None if idempotency_key is None else f"{context.actor} {idempotency.parse_key(idempotency_key)}"
    started = confirmation.confirm(context, bulk, body.seen_at or planning.preview(context, bulk).as_of, key)
    execution.execute(context, started)
    return RunResult(started.plan.preview, context.database.run(reports.report, started.run_id))


@router.get("/pauses")
def list_pauses(context: AsViewer) -> Pauses:
    read = context.database.run
    return Pauses(read(pauses.list_all, "provider"), read(pauses.list_all, "account"))


@router.post("/{targets}/{name}/pause")
def pause(context: AsOperator, targets: Targets, name: str, body: Switch) -> PauseChange:
    return context.set_paused(_TARGETS[targets], name, True, body.reason, body.seen_version)


@router.post("/{targets}/{name}/resume")
def resume(context: AsOperator, targets: Targets, name: str, body: Switch) -> PauseChange:
    return context.set_paused(_TARGETS[targets], name, False, body.reason, body.seen_version)
