"""The state of the whole installation, what is wrong with it, and the next command to run."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import Connection

from outboxd.delivery.model import State
from outboxd.oncall import advice, fleet, stranded
from outboxd.oncall.advice import Advice
from outboxd.oncall.context import AdminContext
from outboxd.oncall.fleet import Fleet
from outboxd.oncall.formatting import counted, duration
from outboxd.store.db import SEARCH, transaction
from outboxd.store.reports import overview
from outboxd.store.reports.message_filter import MessageFilter
from outboxd.store.reports.overview import FailureGroup, Flow

MAX_AGE_SECONDS = 300
GROUPS_OF_A_STATE = 20
# Some mail always bounces. One cause is a problem once it fails this many in an hour, and one in so many accepted.
MANY_FAILURES, ONE_IN = 10, 20

Level = Literal["ok", "warning", "critical"]


class Backlog(Struct):
    """`total` is `due`, `sending` and `later` together. Paused and parked mail is due like any other."""

    total: int
    due: int
    sending: int
    later: int
    oldest_due_seconds: float


class HealthProblem(Struct):
    level: Level
    text: str
    advice: Advice


class Status(Fleet):
    level: Level
    problems: list[HealthProblem]
    next_command: str | None
    backlog: Backlog
    last_minute: Flow
    unsent: dict[State, int]
    failures: list[FailureGroup]


def read(context: AdminContext, max_age_seconds: float = MAX_AGE_SECONDS) -> Status:
    return context.database.run(_read, context, max_age_seconds)


def failure_groups(context: AdminContext) -> list[FailureGroup]:
    return context.database.run(overview.failures, 5 * GROUPS_OF_A_STATE)[0]


def backlog_of(queues: list[overview.Queue]) -> Backlog:
    total, due, sending = (sum(getattr(queue, count) for queue in queues) for count in ("size", "due", "sending"))
    oldest = max((queue.oldest_due_seconds or 0 for queue in queues), default=0)
    return Backlog(total, due, sending, total - due - sending, oldest)


def filters_of(group: FailureGroup) -> MessageFilter:
    return MessageFilter(state=[group.state], exact_cause=group.cause or None)


@transaction(SEARCH)
def _read(connection: Connection, context: AdminContext, max_age_seconds: float) -> Status:
    snapshot, queues = fleet.read(connection, context), overview.queues(connection)
    by_account: Counter[int] = Counter()
    by_pause: Counter[int | None] = Counter()
    for queue in queues:
        by_account[queue.account_id] += queue.size
        by_pause[queue.parked_by] += queue.size
    for account in snapshot.paused_accounts:
        account.waiting = by_account[account.id]
    for pause in snapshot.paused_senders:
        pause.parked = by_pause[pause.id]

    backlog = backlog_of(queues)
    groups, unsent = overview.failures(connection, GROUPS_OF_A_STATE)
    failed = [group for group in groups if group.state in (State.FAILED, State.PARTIAL, State.RETRYING)]
    problems = [*_outages(snapshot, backlog), *_delay(snapshot, backlog, max_age_seconds)]
    problems += _stranded(snapshot, overview.destinations(connection))
    problems += [_surge(group) for group in failed[:3] if _is_surge(connection, group)]
    problems += _held(unsent.get(State.HELD, 0))
    problems.sort(key=lambda problem: problem.level != "critical")

    steps = [problem.advice for problem in problems]
    steps += [_surge(group).advice for group in failed if group.state is not State.RETRYING][:1]
    return Status(
        **structs.asdict(snapshot),
        level=problems[0].level if problems else "ok",
        problems=problems,
        next_command=next((step.command for step in steps if step.command), None),
        backlog=backlog,
        last_minute=overview.last_minute(connection),
        unsent=dict.fromkeys((State.RETRYING, State.HELD, State.FAILED, State.PARTIAL, State.EXPIRED), 0) | unsent,
        failures=groups,
    )


def _outages(snapshot: Fleet, backlog: Backlog) -> Iterator[HealthProblem]:
    if not snapshot.workers:
        yield HealthProblem("critical", "No worker is running.", advice.START_A_WORKER)
    level: Level = "critical" if backlog.due and not snapshot.can_send() else "warning"
    for provider in snapshot.unhealthy_providers():
        yield HealthProblem(level, provider.describe(), advice.about_provider(provider))
    for pause in snapshot.paused_senders:
        text = f"{pause.describe()} ({counted(pause.parked)} parked): {pause.cause}"
        yield HealthProblem("warning", text, advice.about_sender(pause))
    for account in snapshot.paused_accounts:
        text = f"Account {account.name} is paused ({counted(account.waiting)} waiting): {account.reason}"
        yield HealthProblem("warning", text, advice.about_account(account))


def _stranded(snapshot: Fleet, destinations: list[overview.Destination]) -> Iterator[HealthProblem]:
    for one in destinations:
        if stranded.is_stranded(one, snapshot):
            text = f"No worker can send {counted(one.size)} of {one.account}, for want of {stranded.needs(one)}."
            filters = MessageFilter(
                state=[State.QUEUED, State.RETRYING], account=one.account, waits_for=one.provider or None
            )
            yield HealthProblem("critical", text, stranded.advise(one, filters, snapshot))


def _delay(snapshot: Fleet, backlog: Backlog, max_age_seconds: float) -> Iterator[HealthProblem]:
    if backlog.oldest_due_seconds <= max_age_seconds:
        return
    text = f"The oldest due mail has waited {duration(backlog.oldest_due_seconds)}."
    if any(_outages(snapshot, backlog)):
        step = Advice("It will go once the other problems here are solved.")
    else:
        why = "Nothing is paused or down. Explain one of these; if it only waits its turn, add workers or connections."
        step = advice.to("list", MessageFilter(state=[State.QUEUED, State.RETRYING]), why)
    yield HealthProblem("critical", text, step)


def _held(held: int) -> Iterator[HealthProblem]:
    if held:
        step = "Look each up in the provider's log. Resolve those that it took, and replay the rest."
        text = f"{counted(held)} held: the provider may or may not have taken {'it' if held == 1 else 'them'}."
        yield HealthProblem("warning", text, advice.to("list", MessageFilter(state=[State.HELD]), step))


def _is_surge(connection: Connection, group: FailureGroup) -> bool:
    usual = group.last_hour * ONE_IN
    return group.last_hour >= MANY_FAILURES and overview.accepted_last_hour(connection, usual + 1) <= usual


def _surge(group: FailureGroup) -> HealthProblem:
    if group.state is State.RETRYING:
        verb, step = "put off", "They are retried by themselves. Once the cause is gone, a replay skips the wait."
    else:
        verb, step = "failed", "Fix the cause, then replay them. You see the risk before anything is sent."
    text = f"{counted(group.last_hour)} {verb} in the last hour: {group.cause}"
    return HealthProblem("warning", text, advice.to("replay", filters_of(group), step))
