"""Limits on how many new messages a principal may post in a fixed window."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from outboxd.auth.principal import Principal
from outboxd.errors import QuotaExceeded

DAY = 86_400


class Quota(NamedTuple):
    counter: str
    limit: int
    seconds: int
    description: str


class Usage(NamedTuple):
    used: int
    resets_in: float


def quotas_of(principal: Principal, stream: str | None, token_messages_per_minute: int) -> list[Quota]:
    """Return the quotas that a message counts against. A stream's own quota takes the place of the account's.

    Browsers are not trusted, and cannot name a stream. Together they may use half of the account's daily quota, and
    one user a twentieth.
    """
    if stream in principal.streams and (own := principal.streams[stream]["daily_quota"]):
        return [Quota(f"stream:{principal.account_id}:{stream}", own, DAY, f"a day for the stream {stream}")]
    quotas = []
    account, user, daily = principal.account_id, principal.scope_id, principal.daily_quota
    if daily:
        quotas.append(Quota(f"account:{account}", daily, DAY, "a day for this account"))
    if daily and principal.user:
        users_daily = max(daily // 20, token_messages_per_minute)
        quotas.append(Quota(f"browsers:{account}", max(daily // 2, 1), DAY, "a day from this account's pages"))
        quotas.append(Quota(f"scope-day:{user}", users_daily, DAY, "a day for this user"))
    if principal.user:
        quotas.append(Quota(f"scope:{user}", token_messages_per_minute, 60, "a minute for this user"))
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
