"""Previews a bulk action: works out which messages it would change, and stores that list for the confirmation."""

from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.errors import PreviewNotFound
from outboxd.oncall import fleet
from outboxd.oncall.bulk import forecast
from outboxd.oncall.bulk.action import BulkAction, SkipReason, skip_reason
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import as_arguments, normalize
from outboxd.oncall.formatting import counted
from outboxd.store.bulk import candidates, previews, runs
from outboxd.store.bulk.candidates import Candidate
from outboxd.store.db import SEARCH, db_now, to_json, transaction
from outboxd.store.queue import providers
from outboxd.store.reports import overview, references
from outboxd.store.reports.message_filter import MessageFilter

MAX_EXAMPLES = 3
_NEVER = datetime.max.replace(tzinfo=UTC)


class Refusal(Struct):
    reason: str
    harmless: bool
    count: int = 0
    examples: list[str] = []


class Preview(Struct, kw_only=True):
    action: runs.Action
    as_of: datetime
    count: int = 0  # How many messages would change.
    risks: dict[Risk, int]  # Including those withheld.
    covered_until: datetime | None = None  # The first dedupe window to end.
    withheld: int = 0  # They may duplicate, and that was not allowed.
    refused: list[Refusal] = []
    replayed_before: bool = False  # Some are refused because an earlier run has replayed them.
    warnings: list[str] = []
    estimate_seconds: float | None = None

    def refuse(self, reason: SkipReason, count: int, examples: list[str]) -> None:
        if not count:
            return
        refusal = next((one for one in self.refused if one.reason == reason.text), None)
        if refusal is None:
            self.refused.append(refusal := Refusal(*reason))
        refusal.count += count
        refusal.examples += examples[: MAX_EXAMPLES - len(refusal.examples)]


class Plan(Struct):
    preview: Preview
    asked_at: datetime
    message_ids: list[str]  # In the order of their slots.
    withheld_ids: list[str]


def preview(context: AdminContext, bulk: BulkAction, asked_seconds_ago: float = 0) -> Preview:
    """Return what the action would do, and change no message. Confirm it with `confirm` and its `as_of`."""
    bulk.check()
    return context.database.run(_preview, context, bulk, asked_seconds_ago)


def stored_plan(connection: Connection, bulk: BulkAction, as_of: datetime) -> Plan:
    if document := previews.find(connection, as_of, bulk.selection_hash()):
        return msgspec.json.decode(document, type=Plan)
    raise PreviewNotFound(
        "seen_at is not the as_of of a preview of this selection from the last day. Preview it again."
    )


@transaction(SEARCH)
def _preview(connection: Connection, context: AdminContext, bulk: BulkAction, asked_seconds_ago: float) -> Preview:
    now = db_now(connection)
    preview = Preview(action=bulk.action, as_of=now, risks=dict.fromkeys(Risk, 0))
    plan = Plan(preview, now - timedelta(seconds=asked_seconds_ago), [], [])
    if bulk.via:
        providers.known_name(connection, bulk.via, context.providers)
    filters = normalize(connection, context, bulk, now)
    if bulk.ids is not None:
        filters = structs.replace(filters, ids=_resolve_ids(connection, bulk.ids, preview))
    eligible = _find_eligible(connection, bulk, filters, plan)
    start = runs.first_free_slot(connection, as_arguments(bulk)) if bulk.rate else now
    included = _assign_slots(bulk, eligible, start, plan)

    if bulk.action == "replay" and eligible:
        snapshot, recent = fleet.read(connection, context), overview.recent_attempts(connection)
        preview.warnings = list(forecast.warnings(snapshot, recent, included))
        preview.estimate_seconds = forecast.seconds_to_send(context, snapshot, recent, preview.count, bulk.rate)
    elif bulk.action == "cancel" and (doubted := preview.count - preview.risks[Risk.NEVER_SENT]):
        preview.warnings = [f"{counted(doubted)} may have gone already. Cancelling cannot undo that."]
    previews.save(connection, now, bulk.selection_hash(), to_json(plan))
    return preview


def _resolve_ids(connection: Connection, given: list[str], preview: Preview) -> list[str]:
    """Return the message IDs that these references mean, and refuse those that mean none or several."""
    found = references.find(connection, given)
    unknown = [reference for reference, matches in found.items() if not matches]
    unclear = [reference for reference, matches in found.items() if len(matches) > 1]
    preview.refuse(SkipReason("there is no such message"), len(unknown), unknown)
    preview.refuse(SkipReason("it fits several messages; name one by its ID"), len(unclear), unclear)
    return list({matches[0] for matches in found.values() if len(matches) == 1})


def _find_eligible(connection: Connection, bulk: BulkAction, filters: MessageFilter, plan: Plan) -> list[Candidate]:
    """Return the selected messages that the action applies to, and record in the preview why it skips the others."""
    preview, overlap = plan.preview, runs.ReplayOverlap(plan.asked_at, bulk.again)
    found = [(one, len(one.message_ids)) for one in candidates.load_unsent(connection, filters, overlap)]
    sent, example = candidates.count_sent(connection, filters)
    if example:
        found += [(one, sent) for one in candidates.load(connection, [example], overlap)]
    if filters.ids is not None:
        unmatched = len(filters.ids) - sum(count for _, count in found)
        preview.refuse(SkipReason("it does not match the filters, or has been pruned"), unmatched, [])
    eligible = []
    for candidate, count in found:
        if reason := skip_reason(bulk, candidate, preview.as_of):
            preview.replayed_before |= bool(bulk.action == "replay" and reason.harmless and candidate.replayed_by)
            preview.refuse(reason, count, candidate.message_ids)
        else:
            eligible.append(candidate)
    return eligible


def _assign_slots(bulk: BulkAction, eligible: list[Candidate], start: datetime, plan: Plan) -> list[Candidate]:
    """Order the plan's messages, count their risks, and return those that are not withheld.

    Mail that a provider's dedupe covers goes first, by deadline. It is covered only if its slot comes before that.
    """
    preview, included, covered, others = plan.preview, [], list[str](), list[str]()
    assessed = [(*actions.replay_risk(one, start, bulk.via), one) for one in eligible]
    for risk, until, candidate in sorted(assessed, key=lambda entry: entry[1] or _NEVER):
        message_ids = candidate.message_ids
        if until:
            in_time = int(min(len(message_ids), max(0, bulk.slots_before(start, until) - len(covered))))
            if in_time:
                covered += message_ids[:in_time]
                preview.covered_until = preview.covered_until or until
                included.append(structs.replace(candidate, message_ids=message_ids[:in_time]))
            risk, message_ids = Risk.MAY_DUPLICATE, message_ids[in_time:]
        preview.risks[risk] += len(message_ids)
        if bulk.withholds(risk):
            plan.withheld_ids += message_ids
        else:
            others += message_ids
            included.append(structs.replace(candidate, message_ids=message_ids))
    preview.risks[Risk.COVERED] = len(covered)
    plan.message_ids = covered + sorted(others)
    preview.count, preview.withheld = len(plan.message_ids), len(plan.withheld_ids)
    return included
