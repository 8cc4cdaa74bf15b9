"""One message: its timeline, why it is where it is, and the next safe step."""

from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import Delivery, State
from outboxd.delivery.results import CauseCode
from outboxd.errors import NotFound
from outboxd.oncall import advice, fleet, stranded
from outboxd.oncall.advice import Advice
from outboxd.oncall.context import AdminContext
from outboxd.oncall.fleet import Fleet
from outboxd.oncall.formatting import pairs, relative, timestamp
from outboxd.oncall.search import one_message
from outboxd.store import audit, event_replies
from outboxd.store.identity import accounts
from outboxd.store.queue import deliveries
from outboxd.store.reports import messages
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import AttemptView, MessageView
from outboxd.store.reports.overview import Destination

MAX_ENTRIES = 100
NOTHING = Advice("Nothing to do.")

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
    message_id = one_message(connection, reference)
    loaded = deliveries.load(connection, [message_id])
    if not loaded:
        raise NotFound(f"That key made message {message_id}, which has since been pruned.")
    [delivery], message, snapshot = loaded, messages.view(connection, message_id), fleet.read(connection, context)
    # A worker may have moved it on between the two reads. Show the state that the advice is about.
    message.state = delivery.public_state
    now = snapshot.at
    risk, until = (None, None) if actions.why_not_replay(delivery, now) else actions.replay_risk(delivery, now)
    route = accounts.get_by_name(connection, message.account).route
    only = delivery.pinned_to or delivery.via
    destination = Destination(message.account, route, only, bool(delivery.pinned_to), delivery.pinned_identity)
    why, steps = _diagnose(message, delivery, destination, snapshot)
    why += "".join(f" It says of {to}: {words}" for to, words in event_replies.read(connection, message_id).items())
    return Explanation(
        **structs.asdict(message),
        at=now,
        timeline=_timeline(message, audit.search(connection, MAX_ENTRIES, message_id=message_id)),
        why=why,
        next_steps=steps,
        replay_risk=risk,
        covered_until=until,
        can_cancel=not actions.why_not_cancel(delivery),
    )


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


def _diagnose(
    message: MessageView, delivery: Delivery, destination: Destination, snapshot: Fleet
) -> tuple[str, list[Advice]]:
    now = snapshot.at
    if lease := delivery.lease:
        since = f"A worker claimed it for {lease.provider} {relative(lease.claimed_at, now)}"
        if not snapshot.workers:
            return f"{since}, and no worker is alive to finish or reclaim it.", [advice.START_A_WORKER]
        return f"{since}.", [Advice("Wait. If that worker has died, another takes over when the lease ends.")]
    if delivery.due_at:
        return _why_it_waits(message, delivery, destination, snapshot)
    if delivery.state is State.SENT:
        extra = " An attempt's outcome is unknown, so there may be a second copy."
        in_doubt = any(recipient.doubts for recipient in delivery.recipients)
        return f"{delivery.provider or 'The provider'} took it for every recipient.{extra * in_doubt}", [NOTHING]
    opening = {
        State.HELD: "It may or may not have gone, so it waits for a person",
        State.PARTIAL: "Only some recipients were sent it",
        State.FAILED: "It failed",
    }.get(delivery.state, "It was not sent")
    return f"{opening}: {delivery.cause or 'no cause was given'}", _next_steps(message, delivery, now)


def _why_it_waits(
    message: MessageView, delivery: Delivery, destination: Destination, snapshot: Fleet
) -> tuple[str, list[Advice]]:
    due_at = delivery.due_at or snapshot.at
    for account in snapshot.paused_accounts:
        if account.id == delivery.account_id:
            return f"Its account {account.name} is paused: {account.reason}", [advice.about_account(account)]
    for pause in snapshot.paused_senders:
        if delivery.parked and pause.id == delivery.parked_by:
            why = f"It is parked, because {pause.describe()}: {pause.cause}"
            return why, [advice.about_sender(pause)]
    if stranded.is_stranded(destination, snapshot):
        why = f"No worker can send it, for want of {stranded.needs(destination)}."
        return why, [stranded.advise(destination, MessageFilter(ids=[message.id]), snapshot)]
    if due_at > snapshot.at:
        return _why_not_yet(message, delivery, f"{timestamp(due_at)} ({relative(due_at, snapshot.at)})", snapshot.at)
    if not snapshot.workers:
        return "It is due, but no worker is running.", [advice.START_A_WORKER]

    routes = snapshot.route(destination.names)
    pinned = f" Only {delivery.pinned_to} may send it, as that provider drops a repeat." if delivery.pinned_to else ""
    if any(provider.connections for provider in routes):
        priority = delivery.priority.name.lower()
        why = f"It came due {relative(due_at, snapshot.at)}, and waits its turn at {priority} priority."
        return why + pinned, [Advice("Wait. If the backlog grows, add workers or connections.", "outboxd status")]
    causes = "; ".join(provider.describe() for provider in routes)
    steps = [advice.about_provider(provider) for provider in routes]
    if delivery.pinned_to and (others := [one for one in snapshot.route(destination.route) if one.connections]):
        command = f"outboxd replay {message.id} --via {others[0].name} --allow-duplicates"
        steps.append(Advice("If it cannot wait, and a second copy would do no harm:", command))
    return f"It is due.{pinned} {causes}", steps


def _why_not_yet(message: MessageView, delivery: Delivery, when: str, now: datetime) -> tuple[str, list[Advice]]:
    if message.send_at and message.send_at > now:
        return f"Its sender scheduled it for {when}.", [NOTHING]
    if delivery.state is State.QUEUED:
        return f"A replay gave it the slot {when}.", [NOTHING]
    why = f"Its next try is at {when}. The last ended with: {delivery.cause}"
    if actions.replay_risk(delivery, now)[0] is Risk.MAY_DUPLICATE:
        return why, [Advice("It is retried by itself, and that may send a second copy. Cancel it if that would harm.")]
    step = "It is retried by itself. If the cause is gone, a replay makes it due now."
    return why, [advice.to("replay", MessageFilter(ids=[message.id]), step)]


def _next_steps(message: MessageView, delivery: Delivery, now: datetime) -> list[Advice]:
    this = MessageFilter(ids=[message.id])
    steps = []
    if delivery.state is State.HELD:
        wanted = message.message_id_header or message.notification_id  # Relays log the Message-ID.
        text = f"Search the log of {delivery.provider or 'the provider'} for {wanted}. If it is there:"
        steps.append(advice.to("resolve", this, text))
    if reason := actions.why_not_replay(delivery, now):
        return [*steps, Advice(f"It cannot be replayed: {reason}. Its sender must post it again under a new key.")]
    risk, until = actions.replay_risk(delivery, now)
    if until:
        text = f"Replay it: until {timestamp(until)} the provider drops a repeat, so there can be no second copy."
        return [advice.to("replay", this, text), *steps]
    if risk is Risk.MAY_DUPLICATE:
        text = "If the provider never took it, or a second copy would do no harm:"
        return [*steps, advice.to("replay", this, text, risky=True)]
    fix = "Lift the suppression" if delivery.cause_code is CauseCode.SUPPRESSED else "Fix the cause"
    fix = "If it should go after all, replay it." if delivery.state is State.CANCELLED else f"{fix}, then replay it."
    return [advice.to("replay", this, f"{fix} Those still owed it were never sent it, so there can be no second copy.")]
