"""The circuit breaker. It judges a provider by what happens to mail, so it needs no knowledge of a reply's words.

Times are Unix seconds on the database's clock, and are always passed in.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from outboxd.delivery.backoff import Backoff

DEFAULT_FAILOVER_SECONDS = 10
FAILED_MAILS_TO_OPEN = 5
FAILED_MAILS_TO_REOPEN = 3  # Just after throttling.
MISSING_MAILBOXES_TO_OPEN = 10
RECENT_ATTEMPTS = 20
SLOW_START_MAILS = 100
MEMORY_SECONDS = 3600
MAX_REMEMBERED = 50


class Trouble(StrEnum):
    REJECTING = "rejecting"
    STALLED = "stalled"
    LOSING_REPLIES = "losing_replies"
    THROTTLING = "throttling"
    UNREACHABLE = "unreachable"


class BreakerKey(NamedTuple):
    """What a breaker watches: a provider, one account on it, or one sender of that account."""

    provider: str
    account_id: int = 0
    sender: str = ""

    def with_parents(self) -> tuple["BreakerKey", "BreakerKey", "BreakerKey"]:
        return self, BreakerKey(self.provider, self.account_id), BreakerKey(self.provider)


class Failure(Struct, frozen=True, gc=False):
    trouble: Trouble
    cause: str
    message_id: str
    began_at: float
    ended_at: float
    about_recipient: bool = False  # A 4xx to RCPT.
    in_doubt: bool = False  # The mail may have been sent.
    pinned: bool = False  # And the provider would drop a repeat of it.
    retry_after: float | None = None


class CircuitBreaker(Struct, omit_defaults=True):
    """While it is open, mail goes elsewhere if it can, and single mails probe the provider until one is accepted."""

    opened_at: float | None = None
    closed_at: float = 0
    trouble: Trouble = Trouble.REJECTING
    cause: str = ""
    failed_at: float = 0  # The gap before the next probe counts from here.
    last_failure_at: float = 0
    failed_probes: int = 0
    retry_at: float = 0  # The provider's Retry-After.
    in_doubt: bool = False  # A failure has left mail in doubt, so a probe may too.
    has_pinned_mail: bool = False

    # The failures since the last success.
    failing_since: float | None = None
    failed_mails: set[str] = set()
    first_source: str | None = None  # The first sender or account below this breaker that failed.
    widespread: bool = False  # A second one has failed, or there is nothing below this breaker.
    only_recipients: bool = True
    missing: dict[str, str] = {}  # For each mailbox said to be missing, by its hash, the message that suppressed it.

    # The evidence that the provider works.
    recent_failures: list[bool] = []
    accepted: int = 0  # Since it last opened.
    accepted_at: float = 0  # When the latest of those attempts began.
    recovered: dict[str, float] = {}  # When a mail that had failed with this cause was last accepted.
    withdrawn: list[str] = []  # The hashes of mailboxes whose suppression was withdrawn.

    # Retries that failed between these times must be made due.
    wake: tuple[float, float] | None = None

    @property
    def is_open(self) -> bool:
        return self.opened_at is not None

    @property
    def admits_new_mail(self) -> bool:
        """Whether mail with nowhere else to go gets a first attempt. That does no harm if it is only rejected."""
        return not self.is_open or self.trouble in (Trouble.REJECTING, Trouble.STALLED)

    @property
    def needs_successes(self) -> bool:
        """Whether one success could change a decision. Otherwise a few may go uncounted."""
        return self.is_open or self.failing_since is not None or bool(self.missing) or self.accepted < SLOW_START_MAILS

    @property
    def allowance(self) -> int | None:
        """How many mails may be under way at once. After throttling it starts at one, and grows with each success."""
        slow = self.trouble is Trouble.THROTTLING and self.closed_at and self.accepted < SLOW_START_MAILS
        return 1 + self.accepted // 5 if slow else None

    def record_success(self, began_at: float, now: float, recovered_from: str | None = None) -> None:
        if recovered_from:
            newest = list((self.recovered | {recovered_from: now}).items())[-MAX_REMEMBERED:]
            self.recovered = dict(newest)
        if self.opened_at is not None:
            # Mail that was under way when the trouble began proves nothing, unless the trouble was its being slow.
            if began_at < max(self.opened_at, self.retry_at) and self.trouble is not Trouble.STALLED:
                return
            self.close(now)
        self.accepted += 1
        self.accepted_at = max(self.accepted_at, began_at)
        self._note_attempt(failed=False)
        if self.failing_since is not None or self.missing:
            self._end_streak()

    def record_failure(self, failure: Failure, failover_seconds: float, source: str | None = None) -> None:
        """Count a failure. A breaker above others is given the `source`, and opens only if two of those fail."""
        now = self.last_failure_at = failure.ended_at
        self.in_doubt |= failure.in_doubt
        self.has_pinned_mail |= failure.pinned
        if failure.retry_after:
            self.retry_at = max(self.retry_at, now + failure.retry_after)
        if self.is_open:
            if failure.began_at >= self.failed_at + self._gap(failover_seconds):
                self.failed_probes, self.failed_at = self.failed_probes + 1, now
                self._describe(failure)
            elif failure.trouble in (Trouble.THROTTLING, Trouble.LOSING_REPLIES):
                self._describe(failure)
            return

        enough = FAILED_MAILS_TO_OPEN if self.allowance is None else FAILED_MAILS_TO_REOPEN
        self._describe(failure)
        if self.failing_since is None:
            self.failing_since = now
        if failure.trouble is Trouble.STALLED:
            self.failing_since = min(self.failing_since, failure.began_at)
        if len(self.failed_mails) < FAILED_MAILS_TO_OPEN:
            self.failed_mails.add(failure.message_id)
        self.first_source = self.first_source or source
        self.widespread |= source is None or source != self.first_source
        self.only_recipients &= failure.about_recipient
        self._note_attempt(failed=True)

        if not self.widespread:
            return
        if len(self.failed_mails) >= enough:
            self.open(now)
        elif source is None and self._mostly_failing():
            self.failing_since = min(self.failing_since, now - failover_seconds)
            self.open(now)
        else:
            self.tick(now, failover_seconds)

    def trip(self, failure: Failure, failover_seconds: float) -> None:
        """Open at once, for a failure that is known to be the provider's."""
        self.record_failure(failure, failover_seconds)
        if not self.is_open:
            self.open(failure.ended_at)

    def open(self, now: float) -> None:
        # One that has only just closed keeps its gap, so that a provider which fails every mail is probed slowly.
        self.failed_probes = 0 if self.accepted or not self.closed_at else self.failed_probes + 1
        self.opened_at = self.failed_at = self.last_failure_at = now
        self.accepted, self.recent_failures = 0, []
        self._wake_retries(now)

    def close(self, now: float) -> None:
        self._wake_retries(now)
        self.opened_at, self.closed_at, self.retry_at = None, now, 0
        self._end_streak()

    def reset(self, now: float) -> None:
        """Close, and forget the trouble, because an operator says that it is over."""
        self.close(now)
        self.trouble, self.closed_at = Trouble.REJECTING, 0

    def tick(self, now: float, failover_seconds: float) -> None:
        """Apply the timers: open after a time of only failures, and close after a long time with nothing to probe."""
        if (deadline := self.deadline(failover_seconds)) is not None and now >= deadline:
            self.reset(now) if self.is_open else self.open(now)

    def deadline(self, failover_seconds: float) -> float | None:
        """Return when `tick` will next change something."""
        if self.is_open:
            return max(self.probe_at(failover_seconds, True), self.last_failure_at) + 30 * failover_seconds
        one_recipient = self.only_recipients and len(self.failed_mails) < 2
        if self.failing_since is None or one_recipient or not self.widespread:
            return None
        return self.failing_since + failover_seconds

    def probe_at(self, failover_seconds: float, has_backup: bool = False) -> float:
        """Return when the next probe is due. With a backup, probes that risk a duplicate are much rarer."""
        gap = self._gap(failover_seconds)
        if has_backup and self.in_doubt:
            gap = Backoff(3 * failover_seconds, 900).ceiling(self.failed_probes + 1)
        return max(self.failed_at + gap, self.retry_at)

    def has_recovered_from(self, cause: str, now: float) -> bool:
        """Return whether some mail has lately been accepted after this failure, which makes it a limit."""
        return now - self.recovered.get(cause, 0) < MEMORY_SECONDS

    def _gap(self, failover_seconds: float) -> float:
        scale = min(failover_seconds, 10)
        return Backoff(scale / 10, scale * 3).ceiling(self.failed_probes + 1)

    def _describe(self, failure: Failure) -> None:
        # A rejection that mail has recovered from, and that is back within a minute, is a rate limit.
        soon_again = self.closed_at and (self.opened_at or failure.ended_at) - self.closed_at < 60
        rejected = failure.trouble is Trouble.REJECTING and not failure.about_recipient
        limited = soon_again and rejected and self.has_recovered_from(failure.cause, failure.ended_at)
        self.trouble, self.cause = Trouble.THROTTLING if limited else failure.trouble, failure.cause

    def _mostly_failing(self) -> bool:
        return len(self.recent_failures) == RECENT_ATTEMPTS and sum(self.recent_failures) > RECENT_ATTEMPTS / 2

    def _note_attempt(self, failed: bool) -> None:
        self.recent_failures.append(failed)
        del self.recent_failures[:-RECENT_ATTEMPTS]

    def _wake_retries(self, now: float) -> None:
        since = self.failing_since or self.opened_at or now
        self.wake = min(since, self.wake[0]) if self.wake else since, now

    def _end_streak(self) -> None:
        self.failing_since, self.failed_mails, self.first_source, self.missing = None, set(), None, {}
        self.only_recipients, self.widespread, self.in_doubt, self.has_pinned_mail = True, False, False, False
