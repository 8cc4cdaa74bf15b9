"""Why a message is where it is, and the next safe step."""

from datetime import datetime

from outboxd.delivery import actions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import Delivery, RecipientState, State
from outboxd.delivery.results import CauseCode
from outboxd.oncall import advice, stranded
from outboxd.oncall.advice import Advice
from outboxd.oncall.fleet import Fleet
from outboxd.oncall.formatting import relative, timestamp
from outboxd.oncall.outcomes import Outcome, SuppressedRecipient
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.messages import MessageView
from outboxd.store.reports.overview import Destination

NOTHING = Advice("Nothing to do.")


def diagnose(
    message: MessageView, delivery: Delivery, destination: Destination, snapshot: Fleet, outcome: Outcome
) -> tuple[str, list[Advice]]:
    """Return the reason and the steps. Lifting a suppression comes first, because it stops any other mail too."""
    why, steps = _reason_and_steps(message, delivery, destination, snapshot, outcome)
    if lifts := [_lift(one) for one in outcome.suppressions]:
        steps = lifts + [step for step in steps if step is not NOTHING]
    return why, steps


def _reason_and_steps(
    message: MessageView, delivery: Delivery, destination: Destination, snapshot: Fleet, outcome: Outcome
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
        return _after_sending(delivery, outcome)
    opening = {
        State.HELD: "It may or may not have gone, so it waits for a person",
        State.PARTIAL: "It was sent to only some recipients",
        State.FAILED: "It failed",
    }.get(delivery.state, "It was not sent")
    return f"{opening}: {delivery.cause or 'no cause was given'}", _next_steps(message, delivery, now)


def _after_sending(delivery: Delivery, outcome: Outcome) -> tuple[str, list[Advice]]:
    provider, who = delivery.provider or "The provider", ", ".join(outcome.recipients)
    if outcome.state == RecipientState.BOUNCED:
        step = (
            "A replay does not repeat mail that a provider took. Once the cause is gone, its sender must post it again."
        )
        return f"It did not reach {who}. {provider} took it, and then reported: {str(outcome.cause).rstrip('.')}.", [
            Advice(step)
        ]
    if outcome.state == RecipientState.COMPLAINED:
        return f"{who} reported it as spam, says {provider}.", [Advice("Find out why it was unwanted.")]
    did = "delivered it to" if outcome.state == RecipientState.DELIVERED else "took it for"
    extra = " An attempt's result is unknown, so there may be a second copy."
    in_doubt = any(recipient.doubts for recipient in delivery.recipients)
    return f"{provider} {did} every recipient.{extra * in_doubt}", [NOTHING]


def _lift(one: SuppressedRecipient) -> Advice:
    sender = f"The stream {one.stream}" if one.stream else "This account"
    text = f"{sender} sends nothing to {one.address}, which was suppressed at {timestamp(one.since)}: {one.cause}"
    return Advice(f"{text.rstrip('.')}. If that no longer holds, lift the suppression.", one.command)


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
        why = f"No worker can send it, because none has {stranded.needs(destination)}."
        return why, [stranded.advise(destination, MessageFilter(ids=[message.id]), snapshot)]
    if due_at > snapshot.at:
        return _why_not_yet(message, delivery, f"{timestamp(due_at)} ({relative(due_at, snapshot.at)})", snapshot.at)
    if not snapshot.workers:
        return "It is due, but no worker is running.", [advice.START_A_WORKER]

    routes = snapshot.route(destination.names)
    pinned = f" Only {delivery.pinned_to} may send it, because it is pinned there." if delivery.pinned_to else ""
    if any(provider.connections for provider in routes):
        priority = delivery.priority.name.lower()
        why = f"It came due {relative(due_at, snapshot.at)}, and waits its turn at {priority} priority."
        return why + pinned, [Advice("Wait. If the backlog grows, add workers or connections.", "outboxd status")]
    causes = "; ".join(provider.describe() for provider in routes)
    steps = [advice.about_provider(provider) for provider in routes]
    if delivery.pinned_to and (others := [one for one in snapshot.route(destination.route) if one.connections]):
        text = "If it cannot wait, and a second copy would do no harm:"
        steps.append(advice.to_move(MessageFilter(ids=[message.id]), others[0].name, text, risky=True))
    if destination.stream and not destination.provider:
        pinned = f" Its stream {destination.stream} sends only through {' or '.join(destination.route)}."
    return f"It is due.{pinned} {causes}", steps


def _why_not_yet(message: MessageView, delivery: Delivery, when: str, now: datetime) -> tuple[str, list[Advice]]:
    if message.send_at and message.send_at > now:
        return f"Its sender scheduled it for {when}.", [NOTHING]
    if delivery.state is State.QUEUED:
        return f"A replay scheduled it for {when}.", [NOTHING]
    why = f"Its next attempt is at {when}. The last ended with: {delivery.cause}"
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
    if delivery.cause_code is CauseCode.NOT_ALLOWED:
        text = "If it should go, add its recipients to allow_recipients, restart the workers, and replay it."
        return [advice.to("replay", this, text)]
    risk, until = actions.replay_risk(delivery, now)
    if until:
        text = f"Replay it: until {timestamp(until)} the provider drops a repeat, so there can be no second copy."
        return [advice.to("replay", this, text), *steps]
    if risk is Risk.MAY_DUPLICATE:
        text = "If the provider never took it, or a second copy would do no harm:"
        return [*steps, advice.to("replay", this, text, risky=True)]
    fix = "Once no suppression stops it," if delivery.cause_code is CauseCode.SUPPRESSED else "Fix the cause, then"
    fix = "If it should go after all, replay it." if delivery.state is State.CANCELLED else f"{fix} replay it."
    return [advice.to("replay", this, f"{fix} Nobody can get a second copy.")]
