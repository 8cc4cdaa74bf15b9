"""Shows whether `allow_recipients` is set, in these settings or on any running worker."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from outboxd.mail.allowlist import Allowlist
from outboxd.oncall.advice import Advice
from outboxd.oncall.problems import HealthProblem
from outboxd.store.queue.workers import WorkerStatus

RULES = ("allow_recipients",)
MAX_ENTRIES_NAMED = 20


class AllowedRecipients(Struct):
    entries: list[str]  # Those of every list that was found.
    unrestricted_workers: list[str]  # They have no list, and so send to everyone.

    def describe(self) -> str:
        named = ", ".join(self.entries[:MAX_ENTRIES_NAMED]) or "nobody"
        more = f" and {left:,} more" if (left := len(self.entries[MAX_ENTRIES_NAMED:])) else ""
        return f"allow_recipients is set, and allows mail to {'only ' * bool(self.entries)}{named}{more}."


def read(own: Allowlist | None, workers: Sequence[WorkerStatus]) -> AllowedRecipients | None:
    live = [worker for worker in workers if worker.live]
    lists = [set(worker.allow_recipients) for worker in live if worker.allow_recipients is not None]
    if not (own or lists):
        return None
    entries = sorted(set(own.entries if own else ()).union(*lists))
    return AllowedRecipients(entries, [worker.name for worker in live if worker.allow_recipients is None])


def problems(allowed: AllowedRecipients | None) -> Iterator[HealthProblem]:
    if allowed and allowed.unrestricted_workers:
        text = f"allow_recipients is set, but these workers send to everyone: {', '.join(allowed.unrestricted_workers)}"
        step = Advice("In staging, set it for every worker and restart them. In production, remove it everywhere.")
        yield HealthProblem("allow_recipients", "warning", text, step)
