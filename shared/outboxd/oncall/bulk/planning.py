"""What an order would do. Nothing here changes anything."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import Delivery
from outboxd.oncall import fleet
from outboxd.oncall.bulk import action
from outboxd.oncall.bulk.action import ActionContext, BulkAction, SkipReason
from outboxd.oncall.context import AdminContext
from outboxd.oncall.filters import select
from outboxd.oncall.fleet import Fleet
from outboxd.oncall.formatting import counted, relative
from outboxd.store.bulk import candidates, runs
from outboxd.store.bulk.candidates import Kind
from outboxd.store.db.modes import SEARCH
from outboxd.store.queue import deliveries
from outboxd.store.reports import overview, references
from outboxd.store.reports.messages import Selection
from outboxd.store.reports.overview import RecentAttempts

EXAMPLES = 3
UNSENT_IN_A_ROW = 3
MIN_SEND_SECONDS = 0.002


class Refusal(Struct):
    reason: str
    harmless: bool
    count: int = 0
    examples: list[str] = []


class Preview(Struct, kw_only=True):
    action: runs.Action
    as_of: datetime
    count: int = 0  # How many messages would change.
    risks: dict[Risk, int]  # With those withheld.
    covered_until: datetime | None = None  # The first such window to end.
    withheld: int = 0  # They may duplicate, and that was not allowed.
    refused: list[Refusal] = []
    replayed_before: bool = False  # Some are refused because an earlier run has taken them.
    warnings: list[str] = []
    estimate_seconds: float | None = None

    def refuse(self, obstacle: SkipReason, count: int, examples: list[str]) -> None:
        if not count:
            return
        refusal = next((one for one in self.refused if one.reason == obstacle.reason), None)
        if refusal is None:
            self.refused.append(refusal := Refusal(*obstacle))
        refusal.count += count
        refusal.examples = (refusal.examples + examples[:EXAMPLES])[:EXAMPLES]


class Plan(NamedTuple):
    bulk: BulkAction
    preview: Preview
    message_ids: list[str]  # In the order of their slots.
    asked_at: datetime


class _Eligible(NamedTuple):
    kind: Kind
    delivery: Delivery


def preview(context: AdminContext, bulk: BulkAction) -> Preview:
    return plan(context, bulk).preview


def plan(
    context: AdminContext, bulk: BulkAction, *, asked_seconds_ago: float = 0, seen_at: datetime | None = None
) -> Plan:
    """`seen_at` is the `as_of` of a preview that a person has approved: mail that has joined it since is left out."""
    bulk.check()
    return context.database.run(_plan, context, bulk, asked_seconds_ago, seen_at, mode=SEARCH)


def _plan(
    connection: Connection, context: AdminContext, bulk: BulkAction, asked_seconds_ago: float, seen_at: datetime | None
) -> Plan:
    now = deliveries.now(connection)
    preview = Preview(action=bulk.action, as_of=now, risks=dict.fromkeys(Risk, 0))
    overlap = runs.ReplayOverlap(seen_at or now - timedelta(seconds=asked_seconds_ago), bulk.again)
    selection = select(connection, context, bulk, seen_at or now)
    if bulk.ids is not None:
        selection = structs.replace(selection, ids=_identify(connection, bulk.ids, preview))
    eligible = list(_sift(connection, bulk, selection, overlap, seen_at if bulk.ids is None else None, preview))
    start = runs.first_free_slot(connection, bulk.reason.strip()) if bulk.rate else now
    kinds, message_ids = _line_up(bulk, eligible, start, preview)

    preview.count = len(message_ids)
    if bulk.action == "replay" and any(preview.risks.values()):
        fleet_status, recent = fleet.read(connection, context), overview.recent_attempts(connection)
        preview.warnings = list(_warnings(fleet_status, recent, kinds))
        preview.estimate_seconds = _estimate(context, bulk, fleet_status, recent, preview.count)
    elif bulk.action == "cancel" and (doubted := preview.count - preview.risks[Risk.NEVER_SENT]):
        preview.warnings = [f"{counted(doubted)} may have gone already. Cancelling calls nothing back."]
    return Plan(bulk, preview, message_ids, overlap.asked_at)


def _identify(connection: Connection, given: list[str], preview: Preview) -> list[str]:
    found = references.find(connection, given)
    unknown = [reference for reference, matches in found.items() if not matches]
    unclear = [reference for reference, matches in found.items() if len(matches) > 1]
    preview.refuse(SkipReason("there is no such message"), len(unknown), unknown)
    preview.refuse(SkipReason("it fits several messages; name one by its ID"), len(unclear), unclear)
    return list({matches[0] for matches in found.values() if len(matches) == 1})


def _sift(
    connection: Connection,
    bulk: BulkAction,
    selection: Selection,
    overlap: runs.ReplayOverlap,
    seen_at: datetime | None,
    preview: Preview,
) -> Iterator[_Eligible]:
    kinds = {kind.example: kind for kind in candidates.survey(connection, selection, overlap, seen_at)}
    if selection.ids is not None:
        unmatched = len(selection.ids) - sum(kind.size for kind in kinds.values())
        preview.refuse(SkipReason("it does not match the filters, or has been pruned"), unmatched, [])
    examples = deliveries.load(connection, list(kinds))
    scheduled = candidates.scheduled(connection, examples)
    for delivery in examples:
        kind = kinds[delivery.message_id]
        circumstances = ActionContext(preview.as_of, kind.taken_by, scheduled.get(kind.example))
        obstacle = action.obstacle(bulk, delivery, circumstances)
        if not obstacle and kind.newer:
            obstacle = SkipReason("it arrived or changed after the preview")
        if obstacle:
            preview.replayed_before |= bool(bulk.action == "replay" and obstacle.harmless and kind.taken_by)
            preview.refuse(obstacle, kind.size, kind.message_ids or [kind.example])
        else:
            yield _Eligible(kind, delivery)


def _line_up(
    bulk: BulkAction, eligible: list[_Eligible], start: datetime, preview: Preview
) -> tuple[list[Kind], list[str]]:
    """Covered mail goes first, by its deadline, and is covered only if its slot comes before that."""
    never = datetime.max.replace(tzinfo=start.tzinfo)
    eligible.sort(key=lambda one: actions.replay_risk(one.delivery, start)[1] or never)
    kinds, covered, others = [], list[str](), list[str]()
    for kind, delivery in eligible:
        risk, until = actions.replay_risk(delivery, bulk.slot(start, len(covered)))
        preview.risks[risk] += kind.size
        preview.covered_until = preview.covered_until or until
        if action.is_withheld(bulk, risk):
            preview.withheld += kind.size
        else:
            kinds.append(kind)
            (covered if until else others).extend(kind.message_ids)
    return kinds, covered + sorted(others)


def _warnings(fleet_status: Fleet, recent: list[RecentAttempts], kinds: list[Kind]) -> Iterator[str]:
    if not fleet_status.workers:
        yield "No worker is running. The mail will wait for one."
    for provider in fleet_status.unhealthy_providers():
        yield provider.describe()
    seemingly_well = {provider.name for provider in fleet_status.providers if provider.state in ("healthy", "unused")}
    for attempts in recent:
        if attempts.provider in seemingly_well and attempts.unsent_in_a_row >= UNSENT_IN_A_ROW:
            yield (
                f"Provider {attempts.provider} may still be failing. It has taken no mail since its last failure, "
                f"{relative(attempts.last_at, fleet_status.at)}: {attempts.last_reply}"
            )
    by_account: Counter[int] = Counter()
    for kind in kinds:
        by_account[kind.account_id] += kind.size
    for account in fleet_status.paused_accounts:
        if by_account[account.id]:
            yield f"Account {account.name} is paused, so {counted(by_account[account.id])} will wait."
    for pause in fleet_status.paused_senders:
        yield f"{pause.provider} still refuses the sender {pause.sender}: {pause.cause}"
    if suppressed := sum(kind.suppressed for kind in kinds):
        yield f"A recipient of {counted(suppressed)} is suppressed, and is skipped unless that is lifted first."


def _estimate(
    context: AdminContext, bulk: BulkAction, fleet_status: Fleet, recent: list[RecentAttempts], count: int
) -> float | None:
    """From the connections that are usable now, how long their last attempts took, and any limit that we know of."""
    seconds = {attempts.provider: attempts.mean_seconds for attempts in recent}
    rates = []
    for provider in fleet_status.providers:
        if provider.connections:
            rate = provider.connections / max(seconds.get(provider.name) or 0, MIN_SEND_SECONDS)
            settings = context.providers.get(provider.name)
            rates.append(min(rate, settings.rate_per_second or rate) if settings else rate)
    limits = [limit for limit in (bulk.rate, max(rates, default=None)) if limit]
    return count / min(limits) if limits else None
