"""The state of the whole installation, what is wrong with it, and the next command to run."""

from collections import Counter
from typing import Literal

from msgspec import structs
from sqlalchemy import Connection

from outboxd.delivery.model import State
from outboxd.delivery.results import CauseCode
from outboxd.errors import CannotCommit
from outboxd.oncall import backlog, fleet, outcome_health, sending_health, source_health, staging, webhook_health
from outboxd.oncall.advice import Advice
from outboxd.oncall.backlog import Backlog
from outboxd.oncall.context import AdminContext
from outboxd.oncall.fleet import Fleet
from outboxd.oncall.problems import HealthProblem
from outboxd.oncall.staging import AllowedRecipients
from outboxd.store.db import SEARCH, commit_probe, transaction
from outboxd.store.reports import overview
from outboxd.store.reports.overview import FailureGroup, Flow
from outboxd.store.sources import reports as source_reports
from outboxd.store.sources.reports import SourceReport

MAX_AGE_SECONDS = 300
GROUPS_OF_A_STATE = 20
RULES = (
    "database",
    *sending_health.RULES,
    *outcome_health.RULES,
    *webhook_health.RULES,
    *source_health.RULES,
    *staging.RULES,
)

Level = Literal["ok", "warning", "critical"]


class Status(Fleet):
    level: Level
    problems: list[HealthProblem]
    next_command: str | None
    backlog: Backlog
    last_minute: Flow
    unsent: dict[State, int]
    failures: list[FailureGroup]
    sources: list[SourceReport]
    allow_recipients: AllowedRecipients | None


def read(context: AdminContext, max_age_seconds: float = MAX_AGE_SECONDS) -> Status:
    status = context.database.run(_read, context, max_age_seconds)
    try:
        context.database.run(commit_probe.probe)
    except CannotCommit as error:
        # Workers cannot record a heartbeat either, so they only seem to be gone.
        others = [problem for problem in status.problems if problem.rule != "no_worker"]
        problem = HealthProblem("database", "critical", f"{error} {error.cause}", Advice(error.fix, "outboxd doctor"))
        return structs.replace(status, level="critical", problems=[problem, *others], next_command="outboxd doctor")
    return status


def failure_groups(context: AdminContext) -> list[FailureGroup]:
    return context.database.run(overview.failures, 5 * GROUPS_OF_A_STATE)[0]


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

    waiting = backlog.summarize(queues, snapshot, overview.recent_attempts(connection))
    streak = overview.streak(connection, sending_health.STREAK_SECONDS)
    groups, unsent = overview.failures(connection, GROUPS_OF_A_STATE)
    failed = [group for group in groups if group.state in (State.FAILED, State.PARTIAL, State.RETRYING)]
    failed = [group for group in failed if group.cause_code != CauseCode.NOT_ALLOWED]
    allowed = staging.read(context.allowlist, snapshot.workers)
    outages = [*sending_health.outages(snapshot, queues, streak), *sending_health.not_carried(connection)]
    sources = source_reports.list_all(connection)
    # Within a level, a cause comes before its effects.
    problems = [
        *outages,
        *sending_health.nothing_sent(streak, failed),
        *sending_health.delay(waiting, max_age_seconds, has_outage=bool(outages)),
        *outcome_health.problems(connection),
        *sending_health.surges(connection, failed[:3]),
        *sending_health.held(unsent.get(State.HELD, 0)),
        *webhook_health.problems(connection),
        *source_health.problems(sources, max_age_seconds),
        *staging.problems(allowed),
    ]
    problems.sort(key=lambda one: one.level != "critical")

    steps = [problem.advice for problem in problems]
    steps += [sending_health.replay_advice(group) for group in failed if group.state is not State.RETRYING][:1]
    return Status(
        **structs.asdict(snapshot),
        level=problems[0].level if problems else "ok",
        problems=problems,
        next_command=next((step.command for step in steps if step.command), None),
        backlog=waiting,
        last_minute=overview.last_minute(connection),
        unsent=dict.fromkeys((State.RETRYING, State.HELD, State.FAILED, State.PARTIAL, State.EXPIRED), 0) | unsent,
        failures=groups,
        sources=sources,
        allow_recipients=allowed,
    )
