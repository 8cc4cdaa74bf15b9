"""The admin API: what the command line does, for scripts that have a key but no database URL."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from msgspec import Struct

from outboxd.mail.strict_json import parse_json
from outboxd.oncall import explain, search, status
from outboxd.oncall.bulk import execution, planning
from outboxd.oncall.bulk.action import Order
from outboxd.oncall.context import Desk
from outboxd.oncall.filters import Filters, invalid
from outboxd.services import pauses
from outboxd.store.bulk import runs
from outboxd_api.admin import parameters
from outboxd_api.admin.access import KeyHolder, require_operator
from outboxd_api.http.bodies import MEGABYTE, Body
from outboxd_api.http.responses import json_response

router = APIRouter(prefix="/v1")

Shape = TypeVar("Shape")
Limit = Annotated[int, Query(ge=1, le=1000)]


class Reason(Struct, forbid_unknown_fields=True):
    reason: str = ""


class Confirmation(Struct):
    dry_run: bool = False
    seen_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


async def _document(_: KeyHolder, request: Request) -> dict[str, Any]:
    with Body(request, 8 * MEGABYTE) as body:
        return _shaped(await body.parse(lambda data: parse_json(data or b"{}")), dict[str, Any])


async def _operator_desk(visit: KeyHolder) -> Desk:
    return require_operator(visit)


Document = Annotated[dict[str, Any], Depends(_document)]
OperatorDesk = Annotated[Desk, Depends(_operator_desk)]


@router.get("/status")
def get_status(visit: KeyHolder) -> Response:
    return _answer(status.read(visit.desk))


@router.get("/messages")
def list_messages(visit: KeyHolder, request: Request, limit: Limit = 50, cursor: str | None = None) -> Response:
    return _answer(search.search(visit.desk, parameters.read(request.query_params, Filters), limit, cursor))


@router.get("/messages/{reference:path}")
def explain_message(visit: KeyHolder, reference: str) -> Response:
    return _answer(explain.explain(visit.desk, reference))


@router.get("/audit")
def audit(
    visit: KeyHolder,
    limit: Limit = 50,
    message: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    since: str | None = None,
    before_id: int | None = None,
) -> Response:
    return _answer(
        search.trail(visit.desk, limit, message=message, actor=actor, action=action, since=since, before_id=before_id)
    )


@router.get("/runs")
def list_runs(visit: KeyHolder, limit: Limit = 50) -> Response:
    return _answer(visit.desk.database.run(runs.latest, limit))


@router.get("/runs/{run_id}")
def get_run(visit: KeyHolder, run_id: int) -> Response:
    return _answer(visit.desk.database.run(runs.numbered, run_id))


@router.post("/runs")
def start_run(visit: KeyHolder, document: Document) -> Response:
    """Answers when the run has finished. A viewer may ask for a dry run."""
    confirmation = _shaped(document, Confirmation)
    order = _shaped(
        {name: value for name, value in document.items() if name not in Confirmation.__struct_fields__}, Order
    )
    if confirmation.dry_run:
        return _answer({"preview": planning.preview(visit.desk, order), "run": None})
    desk = require_operator(visit)
    plan = planning.plan(desk, order, seen_at=confirmation.seen_at)
    run = execution.carry_out(desk, execution.start(desk, plan, order.reason))
    return _answer({"preview": plan.preview, "run": run})


@router.post("/{targets}/{name}/{switch}")
def pause_or_resume(
    desk: OperatorDesk,
    document: Document,
    targets: Literal["providers", "accounts"],
    name: str,
    switch: Literal["pause", "resume"],
) -> Response:
    act = pauses.pause if switch == "pause" else pauses.resume
    return _answer(
        act(desk, "provider" if targets == "providers" else "account", name, _shaped(document, Reason).reason)
    )


def _shaped(document: object, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise invalid("body", str(error)) from None


def _answer(value: object) -> Response:
    return json_response(value, headers={"Cache-Control": "no-store"})
