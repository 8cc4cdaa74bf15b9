"""Limits on how many new messages a principal may post in a fixed window."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from outboxd.auth.principal import Principal
from outboxd.errors import QuotaExceeded


class Quota(NamedTuple):
    counter: str
    limit: int
    seconds: int
    description: str


class Usage(NamedTuple):
    used: int
    resets_in: float


def quotas_of(principal: Principal, token_messages_per_minute: int) -> list[Quota]:
    quotas = []
    if principal.daily_quota:
        quotas.append(Quota(f"account:{principal.account_id}", principal.daily_quota, 86_400, "a day for this account"))
    if principal.user:
        quotas.append(Quota(f"scope:{principal.scope_id}", token_messages_per_minute, 60, "a minute for this user"))
    return quotas


class QuotaLedger:
    """Counts the messages of one batch against their quotas."""

    def __init__(self, usage: Mapping[str, Usage]) -> None:
        self._usage = dict(usage)

    def take(self, quotas: Sequence[Quota]) -> None:
        """Count one message against all of these quotas, or raise QuotaExceeded and count it against none."""
        for quota in quotas:
            if (usage := self._usage[quota.counter]).used >= quota.limit:
                detail = f"The limit of {quota.limit} messages {quota.description} is reached."
                raise QuotaExceeded(detail, retry_after=usage.resets_in)
        for quota in quotas:
            usage = self._usage[quota.counter]
            self._usage[quota.counter] = Usage(usage.used + 1, usage.resets_in)
