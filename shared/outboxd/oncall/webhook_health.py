"""Health rules on webhooks, and on the jobs that deliver them."""

from collections.abc import Iterator

from sqlalchemy import Connection

from outboxd.oncall.advice import Advice
from outboxd.oncall.formatting import counted, duration
from outboxd.oncall.problems import HealthProblem
from outboxd.store import jobs
from outboxd.store.webhooks import webhook_backlogs
from outboxd.store.webhooks.webhook_backlogs import EndpointBacklog

RULES = ("webhooks_overdue", "endpoint_failing", "redis_bypassed")

MAX_DELAY_SECONDS = 300
MAX_FAILED_RUNS = 5


def problems(connection: Connection) -> list[HealthProblem]:
    backlogs = webhook_backlogs.read(connection)
    return [*_overdue(backlogs), *_failing(backlogs), *_bypassed(jobs.latest_redis_error(connection))]


def _overdue(backlogs: list[EndpointBacklog]) -> Iterator[HealthProblem]:
    late = [one for one in backlogs if one.oldest_due > MAX_DELAY_SECONDS]
    if stopped := [one for one in late if _is_unattended(one)]:
        step = Advice("Start the jobs, or read the log of the process that should run them.", "outboxd jobs")
        yield HealthProblem("webhooks_overdue", "critical", f"{_describe(stopped)}: nothing is delivering them.", step)
    if slow := [one for one in late if not (_is_unattended(one) or _is_failing(one))]:
        step = Advice("Make the endpoint answer faster, or subscribe it to fewer events.", "outboxd webhooks list")
        yield HealthProblem(
            "webhooks_overdue", "warning", f"{_describe(slow)}: they come faster than they are taken.", step
        )


def _is_unattended(backlog: EndpointBacklog) -> bool:
    return backlog.job_started is None or min(backlog.job_due, backlog.job_started) > MAX_DELAY_SECONDS


def _describe(backlogs: list[EndpointBacklog]) -> str:
    longest = duration(max(one.oldest_due for one in backlogs))
    return f"Webhooks for {counted(len(backlogs), 'endpoint')} are up to {longest} overdue"


def _is_failing(backlog: EndpointBacklog) -> bool:
    backing_off = backlog.failures > 0 or backlog.job_due < 0
    return backlog.failures >= MAX_FAILED_RUNS or (backing_off and backlog.oldest_pending > MAX_DELAY_SECONDS)


def _failing(backlogs: list[EndpointBacklog]) -> Iterator[HealthProblem]:
    for one in filter(_is_failing, backlogs):
        text = (
            f"Webhook endpoint {one.endpoint_id} of {one.account} keeps failing, and its oldest event has waited "
            f"{duration(one.oldest_pending)}: {one.last_reply or 'see job.failed in the log'}"
        )
        step = Advice(
            "Fix the endpoint. Its events are retried by themselves.",
            f"outboxd webhooks events --endpoint {one.endpoint_id} --state pending",
        )
        yield HealthProblem("endpoint_failing", "warning", text, step)


def _bypassed(redis_error: str | None) -> Iterator[HealthProblem]:
    if redis_error:
        step = Advice(
            "Nothing is lost. Give Redis free memory, and use one server, not a cluster. Or unset redis_url.",
            "outboxd doctor",
        )
        text = f"Redis cannot carry jobs, so each process runs its own: {redis_error}"
        yield HealthProblem("redis_bypassed", "warning", text, step)
