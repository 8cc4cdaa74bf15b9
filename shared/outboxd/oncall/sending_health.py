"""Health rules on sending: whether mail can go, whether it does, and how late it is."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection

from outboxd.delivery.model import State
from outboxd.oncall import advice, stranded
from outboxd.oncall.advice import Advice
from outboxd.oncall.backlog import Backlog
from outboxd.oncall.fleet import Fleet
from outboxd.oncall.formatting import counted, duration, mail_owner
from outboxd.oncall.problems import HealthProblem, Severity
from outboxd.store.reports import no_carrier, overview
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.overview import FailureGroup, Queue, Streak

UNSENT_IN_A_ROW, STREAK_SECONDS = 3, 6 * 3600
# Some mail always fails. One cause is a problem once it fails this many in an hour, and one in so many accepted.
MANY_FAILURES, ONE_IN = 10, 20

RULES = ("no_worker", "no_provider", "provider", "sender", "account", "nothing_sent", "delay", "failures", "held")

_WAITING: list[str] = [State.QUEUED, State.RETRYING]


def outages(fleet: Fleet, queues: Sequence[Queue], streak: Streak) -> Iterator[HealthProblem]:
    """Yield whatever stops mail. It is critical if some mail has nowhere else to go."""
    if not fleet.workers:
        yield HealthProblem("no_worker", "critical", "No worker is running.", advice.START_A_WORKER)
    yield from _stranded(fleet, queues)
    blocked = [one for one in queues if one.size > one.scheduled and not fleet.usable(one.names, one.account)]
    needed = {provider.name for queue in blocked for provider in fleet.route(queue.names)}
    for provider in fleet.unhealthy_providers():
        level: Severity = "critical" if provider.name in needed or (blocked and not fleet.workers) else "warning"
        yield HealthProblem("provider", level, provider.describe(), advice.about_provider(provider))
    for pause in fleet.paused_senders:
        # While other mail gets through, one sender's trouble becomes critical only by its age.
        nothing_sent = not streak.last_sent_at or streak.last_sent_at < pause.paused_at
        level = "critical" if nothing_sent and any(one.account == pause.account for one in blocked) else "warning"
        text = f"{pause.describe()} ({counted(pause.parked)} parked): {pause.cause}"
        yield HealthProblem("sender", level, text, advice.about_sender(pause))
    for account in fleet.paused_accounts:
        text = f"Account {account.name} is paused ({counted(account.waiting)} waiting): {account.reason}"
        yield HealthProblem("account", "warning", text, advice.about_account(account))


def not_carried(connection: Connection) -> Iterator[HealthProblem]:
    for account, stream, cause, count in no_carrier.waiting(connection):
        kind = "stream" if stream else "account"
        step = f"Put a working SMTP provider that can carry it on the {kind}'s route. The mail then goes by itself."
        filters = MessageFilter(state=[State.RETRYING], account=account, stream=stream or None)
        text = f"{counted(count)} of {mail_owner(account, stream)} cannot be sent: {cause}."
        yield HealthProblem("no_provider", "critical", text, advice.to("list", filters, step))


def nothing_sent(streak: Streak, groups: Sequence[FailureGroup]) -> Iterator[HealthProblem]:
    """Judge the latest mail by itself, so that the rule holds at any volume."""
    if streak.messages < UNSENT_IN_A_ROW or not streak.example:
        return
    text = f"None of the last {counted(streak.messages)} has been sent. The latest cause: {streak.cause}"
    step = Advice("Read the provider's whole reply, and remove the cause.", f"outboxd explain {streak.example}")
    if groups and groups[0].state is State.FAILED:
        step = replay_advice(groups[0])
    yield HealthProblem("nothing_sent", "critical", text, step)


def delay(backlog: Backlog, max_age_seconds: float, has_outage: bool) -> Iterator[HealthProblem]:
    if backlog.delay_seconds <= max_age_seconds:
        return
    if has_outage:
        step = Advice("It will go once the other problems here are solved.")
    else:
        more = "raise that limit, or post bulk mail as low" if backlog.limited_by else "add workers or connections"
        pace = backlog.describe_pace() or "Nothing is paused or down."
        why = f"{pace} Explain one of these; if it only waits its turn, {more}."
        step = advice.to("list", MessageFilter(state=_WAITING), why)
    yield HealthProblem("delay", "critical", f"The oldest due mail has waited {duration(backlog.delay_seconds)}.", step)


def surges(connection: Connection, groups: Sequence[FailureGroup]) -> Iterator[HealthProblem]:
    for group in groups:
        usual = group.last_hour * ONE_IN
        if group.last_hour >= MANY_FAILURES and overview.accepted_since_first(connection, group, usual + 1) <= usual:
            verb = "put off" if group.state is State.RETRYING else "failed"
            text = f"{counted(group.last_hour)} {verb} in the last hour: {group.cause}"
            yield HealthProblem("failures", "warning", text, replay_advice(group))


def held(count: int) -> Iterator[HealthProblem]:
    if count:
        step = "Look each up in the provider's log. Resolve those that it took, and replay the rest."
        text = f"{counted(count)} held: the provider may or may not have taken {'it' if count == 1 else 'them'}."
        yield HealthProblem("held", "warning", text, advice.to("list", MessageFilter(state=[State.HELD]), step))


def replay_advice(group: FailureGroup) -> Advice:
    step = "Fix the cause, then replay them. You see the risk before anything is sent."
    if group.state is State.RETRYING:
        step = "They are retried by themselves. Once the cause is gone, a replay skips the wait."
    return advice.to("replay", advice.filters_of(group), step)


def _stranded(fleet: Fleet, queues: Sequence[Queue]) -> Iterator[HealthProblem]:
    alike: dict[tuple[str, str], list[Queue]] = {}
    for queue in queues:
        if stranded.is_stranded(queue, fleet):
            alike.setdefault((mail_owner(queue.account, queue.stream), stranded.needs(queue)), []).append(queue)
    for (owner, needed), found in alike.items():
        text = f"No worker can send {counted(sum(one.size for one in found))} of {owner}, because none has {needed}."
        one = found[0]
        filters = MessageFilter(state=_WAITING, account=one.account, stream=one.stream, waits_for=one.provider or None)
        yield HealthProblem("no_provider", "critical", text, stranded.advise(one, filters, fleet))
