"""One message: its timeline, why it is where it is, and the next safe step."""

from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.errors import NotFound
from outboxd.oncall import fleet, outcomes, source_rows
from outboxd.oncall.advice import Advice
from outboxd.oncall.context import AdminContext
from outboxd.oncall.diagnosis import diagnose
from outboxd.oncall.formatting import pairs
from outboxd.oncall.outcomes import Outcome
from outboxd.oncall.search import one_message
from outboxd.store import audit
from outboxd.store.queue import deliveries
from outboxd.store.reports import messages, overview
from outboxd.store.reports.messages import AttemptView, MessageView

MAX_ENTRIES = 100

_PAST = {
    "accept": "accepted",
    "replay": "replayed",
    "cancel": "cancelled",
    "resolve": "resolved",
    "erase": "erased",
    "content.view": "viewed",
    "event": "reported",
}


class TimelineEntry(Struct):
    at: datetime
    what: str  # An attempt's result, or what someone did.
    who: str  # The provider, or the actor.
    text: str
    notes: list[str]


class Explanation(MessageView):
    outcome: Outcome
    replies: dict[str, str]  # By address: the provider's last reply to each recipient that was tried.
    at: datetime
    timeline: list[TimelineEntry]
    why: str
    next_steps: list[Advice]
    replay_risk: Risk | None  # None where it cannot be replayed.
    covered_until: datetime | None
    can_cancel: bool


def explain(context: AdminContext, reference: str) -> Explanation:
    return context.database.run(_explain, context, reference)


def _explain(connection: Connection, context: AdminContext, reference: str) -> Explanation:
    message_id = one_message(connection, reference, context.only_accounts)
    loaded = deliveries.load(connection, [message_id])
    if not loaded:
        raise NotFound(f"That key made message {message_id}, which has since been pruned.")
    [delivery], message = loaded, messages.view(connection, message_id)
    destination = overview.destination(connection, delivery)
    snapshot = fleet.read(connection, context, needed=[*destination.route, destination.provider])
    # A worker may have moved it on between the two reads. Show the state that the advice is about.
    message.state = delivery.public_state
    now = snapshot.at
    risk, until = (None, None) if actions.why_not_replay(delivery, now) else actions.replay_risk(delivery, now)
    [outcome] = outcomes.read(connection, [message])
    why, steps = diagnose(message, delivery, destination, snapshot, outcome)
    why += "".join(f" It says of {to}: {words}" for to, words in outcome.reported.items())
    steps += source_rows.rejected_repeats(connection, message.account, message.idempotency_key)
    entries = audit.search(connection, MAX_ENTRIES, message_ids=[message_id])
    if context.only_accounts is not None:
        entries = [_without_notes(entry) for entry in entries]
    return Explanation(
        **structs.asdict(message),
        outcome=outcome,
        replies={one.address: one.reply or tried.reply for tried in message.attempts for one in tried.recipients},
        at=now,
        timeline=_timeline(message, entries),
        why=why,
        next_steps=steps,
        replay_risk=risk,
        covered_until=until,
        can_cancel=not actions.why_not_cancel(delivery),
    )


def _without_notes(entry: audit.Entry) -> audit.Entry:
    """Drop what an operator wrote. One action may cover several accounts, and its reason may name them."""
    return entry if entry.action in audit.OF_EVERY_MESSAGE else structs.replace(entry, reason=None, detail=None)


def _timeline(message: MessageView, entries: list[audit.Entry]) -> list[TimelineEntry]:
    events = [
        TimelineEntry(
            e.at, _PAST.get(e.action, e.action), e.actor, e.reason or "", [pairs(e.detail)] if e.detail else []
        )
        for e in reversed(entries)
    ]
    if not any(entry.action == "accept" for entry in entries):  # It is older than the entries shown.
        events.insert(0, TimelineEntry(message.accepted_at, "accepted", message.account, "", []))
    events += [TimelineEntry(a.finished_at, a.result, a.provider, a.reply, _notes(a)) for a in message.attempts]
    return sorted(events, key=lambda event: event.at)


def _notes(attempt: AttemptView) -> list[str]:
    differing = [one for one in attempt.recipients if one.reply or one.result is not attempt.result]
    notes = [f"{one.address}: {one.result} {one.reply}".strip() for one in differing]
    return notes + ([f"provider's ID {attempt.provider_message_id}"] if attempt.provider_message_id else [])
