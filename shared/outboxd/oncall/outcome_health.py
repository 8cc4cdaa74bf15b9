"""Health rules on what became of each account's mail: expiry, bounces and complaints.

A rate is taken over every run of the latest mail: the last message, the last two, and so on. So an earlier bulk send
cannot dilute it. A busy account's reports may come after it has sent much more, so its totals are judged as well.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from outboxd.delivery.model import State
from outboxd.oncall import advice
from outboxd.oncall.problems import HealthProblem, Severity
from outboxd.store import counts
from outboxd.store.counts import CountFilter
from outboxd.store.db import SEARCH, db_now, transaction
from outboxd.store.reports import latest_outcomes
from outboxd.store.reports.message_filter import MessageFilter


class Threshold(NamedTuple):
    """At least this many recipients, and at least this share of them. A low share needs more to rule out chance."""

    level: Severity
    minimum: int
    share: float


class Rule(NamedTuple):
    thresholds: list[Threshold]  # The gravest first.
    total_hours: int  # How far back its totals go.
    verb: str
    advice: str


RULES = {
    "expired": Rule(
        [Threshold("critical", 5, 0.5), Threshold("warning", 3, 0.25), Threshold("warning", 20, 0.1)],
        1,
        "expired unsent",
        "That mail is lost. Explain one to see what held it up, and remove the cause before more expires.",
    ),
    "bounced": Rule(
        [
            Threshold("critical", 10, 0.5),
            Threshold("warning", 5, 0.5),
            Threshold("warning", 15, 0.2),
            Threshold("warning", 50, 0.1),
        ],
        1,
        "bounced",
        "Find the cause, and pause the account while you fix it: providers suspend senders for bounces.",
    ),
    "complained": Rule(
        [Threshold("critical", 10, 0.05), Threshold("warning", 5, 0.01), Threshold("warning", 20, 0.003)],
        24,
        "complained of spam",
        "Find which mail is unwanted, and stop it. Mailbox providers filter senders with this many complaints.",
    ),
}


class _Rate(NamedTuple):
    account: str
    rule: str
    affected: int
    out_of: int
    mail: str


@transaction(SEARCH)
def problems(connection: Connection) -> list[HealthProblem]:
    """Return the gravest problem for each account and rule. Critical ones come first, and then the largest."""
    broken = [(level, rate) for rate in (*_latest(connection), *_totals(connection)) if (level := _level(rate))]
    broken.sort(key=lambda one: (one[0] != "critical", -(one[1].affected ** 2) / one[1].out_of))
    gravest: dict[tuple[str, str], HealthProblem] = {}
    for level, rate in broken:
        if (rate.account, rate.rule) not in gravest:
            gravest[rate.account, rate.rule] = _problem(level, rate)
    return list(gravest.values())


def _latest(connection: Connection) -> Iterator[_Rate]:
    for run in latest_outcomes.read(connection):
        mail = "latest mail with an expiry time" if run.can_expire else "latest mail"
        for rule in run.recent:
            yield _Rate(run.account, rule, getattr(run, rule), run.accepted, mail)


def _totals(connection: Connection) -> Iterator[_Rate]:
    this_hour = db_now(connection).replace(minute=0, second=0, microsecond=0)
    for name, rule in RULES.items():
        since = this_hour - timedelta(hours=rule.total_hours)
        for total in counts.read(connection, CountFilter(since), ["account"], finished_only=True):
            yield _Rate(str(total.account), name, getattr(total, name), total.accepted, f"mail since {since:%a %H:%M}Z")


def _level(rate: _Rate) -> Severity | None:
    for threshold in RULES[rate.rule].thresholds:
        if rate.affected >= threshold.minimum and rate.affected >= threshold.share * rate.out_of > 0:
            return threshold.level
    return None


def _problem(level: Severity, rate: _Rate) -> HealthProblem:
    rule = RULES[rate.rule]
    text = f"{rate.affected:,} of {rate.out_of:,} {rule.verb}, among the recipients of {rate.account}'s {rate.mail}."
    if rate.rule == "expired":
        affected = MessageFilter(state=[State.EXPIRED], account=rate.account)
    else:
        affected = MessageFilter(recipient_state=[rate.rule], account=rate.account)
    return HealthProblem(rate.rule, level, text, advice.to("list", affected, rule.advice))
