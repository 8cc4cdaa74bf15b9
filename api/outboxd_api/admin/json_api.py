"""The admin API: what the command line does, for scripts that have a key but no database URL."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from msgspec import Struct

from outboxd.errors import invalid
from outboxd.intake import idempotency
from outboxd.mail.strict_json import parse_json
from outboxd.oncall import explain, search, status, trail
from outboxd.oncall.bulk import confirmation, execution, planning, reports
from outboxd.oncall.bulk.action import BulkAction
from outboxd.oncall.context import AdminContext
from outboxd.oncall.trail import AuditFilter
from outboxd.store import pauses
from outboxd.store.pauses import PauseTarget
from outboxd.store.reports.message_filter import MessageFilter
from outboxd_api.admin import parameters
from outboxd_api.admin.access import OperatorAuth, require_operator
from outboxd_api.http.bodies import MEGABYTE, Body
from outboxd_api.http.responses import json_response

router = APIRouter(prefix="/v1")

Shape = TypeVar("Shape")
Limit = Annotated[int, Query(ge=1, le=1000)]


class Switch(Struct, forbid_unknown_fields=True):
    reason: str = ""
    seen_version: int | None = None


class Confirmation(Struct):
    dry_run: bool = False
    seen_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


async def _document(_: OperatorAuth, request: Request) -> dict[str, Any]:
    with Body(request, 8 * MEGABYTE) as body:
        return _shaped(await body.parse(lambda data: parse_json(data or b"{}")), dict[str, Any])


async def _operator_context(access: OperatorAuth) -> AdminContext:
    return require_operator(access)


Document = Annotated[dict[str, Any], Depends(_document)]
OperatorContext = Annotated[AdminContext, Depends(_operator_context)]


@router.get("/status")
def get_status(access: OperatorAuth) -> Response:
    return _answer(status.read(access.context))


@router.get("/messages")
def list_messages(access: OperatorAuth, request: Request, limit: Limit = 50, cursor: str | None = None) -> Response:
    filters = parameters.read(request.query_params, MessageFilter)
    found = search.search(access.context, filters, limit, cursor, with_total=not cursor)
    return _answer({"messages": found.messages, "next_cursor": found.next_cursor, "total": found.total})


@router.get("/messages/{reference:path}")
def explain_message(access: OperatorAuth, reference: str) -> Response:
    return _answer(explain.explain(access.context, reference))


@router.get("/audit")
def audit(access: OperatorAuth, request: Request, limit: Limit = 50) -> Response:
    return _answer(access.context.database.run(trail.search, parameters.read(request.query_params, AuditFilter), limit))


@router.get("/runs")
def list_runs(access: OperatorAuth, limit: Limit = 50) -> Response:
    return _answer(access.context.database.run(reports.latest, limit))


@router.get("/runs/{run_id}")
def get_run(access: OperatorAuth, run_id: int) -> Response:
    return _answer(access.context.database.run(reports.report, run_id))


@router.post("/runs")
def start_run(
    access: OperatorAuth, document: Document, idempotency_key: Annotated[str | None, Header()] = None
) -> Response:
    """Run a bulk action, and answer when it has finished. A viewer may ask for a dry run."""
    terms = _shaped(document, Confirmation)
    bulk = _shaped(
        {name: value for name, value in document.items() if name not in Confirmation.__struct_fields__}, BulkAction
    )
    if terms.dry_run:
        return _answer({"preview": planning.preview(access.context, bulk), "run": None})
    context = require_operator(access)
    key = None if idempotency_key is None else f"{context.actor} {idempotency.parse_key(idempotency_key)}"
    started = confirmation.confirm(context, bulk, terms.seen_at or planning.preview(context, bulk).as_of, key)
    execution.execute(context, started)
    return _answer({"preview": started.plan.preview, "run": context.database.run(reports.report, started.run_id)})


@router.get("/pauses")
def list_pauses(access: OperatorAuth) -> Response:
    read = access.context.database.run
    return _answer({"providers": read(pauses.list_all, "provider"), "accounts": read(pauses.list_all, "account")})


@router.post("/{targets}/{name}/{switch}")
def pause_or_resume(
    context: OperatorContext,
    document: Document,
    targets: Literal["providers", "accounts"],
    name: str,
    switch: Literal["pause", "resume"],
) -> Response:
    target: PauseTarget = "provider" if targets == "providers" else "account"
    asked = _shaped(document, Switch)
    return _answer(context.set_paused(target, name, switch == "pause", asked.reason, asked.seen_version))


def _shaped(document: object, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise invalid("body", str(error)) from None


def _answer(value: object) -> Response:
    return json_response(value, headers={"Cache-Control": "no-store"})
