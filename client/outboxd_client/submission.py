"""Posts one draft with retries, and decides whether it is confirmed, rejected or unconfirmed."""

import json
import secrets
import time
from collections.abc import Callable

from outboxd_client import replies
from outboxd_client.budget import Budget
from outboxd_client.drafts import Draft, DraftStore
from outboxd_client.keys import check_key
from outboxd_client.message import Message, encode, is_same_message
from outboxd_client.results import Confirmed, Problem, Reason, Receipt, Rejected, Result, Unconfirmed
from outboxd_client.steps import Exchange, Sleep, Steps, use_store

KEY_TAKEN = Problem(
    "IDEMPOTENCY_CONFLICT",
    "An unconfirmed draft with another body has this key. Retry that draft first.",
    outcome="payload_mismatch",
)


def new_draft(message: Message, key: str | None) -> Draft:
    return Draft(secrets.token_hex(16) if key is None else check_key(key), encode(message), time.time())


class Submission:
    """One call's attempts for one draft. The drafts of a batch share a `deadline` and a `backoff`."""

    def __init__(
        self,
        draft: Draft,
        drafts: DraftStore,
        budget: Budget,
        cancelled: Callable[[], bool] = lambda: False,
        deadline: float | None = None,
        backoff: Callable[[int], float] | None = None,
    ) -> None:
        self.draft, self.drafts, self.budget, self.cancelled = draft, drafts, budget, cancelled
        self._deadline = deadline or time.monotonic() + budget.deadline
        self._backoff = backoff or budget.backoff
        self._attempts = 0
        self._problem: Problem | None = None
        self._maybe_accepted = False  # Whether an attempt of this call may have been accepted.

    def run(self) -> Steps[Result]:
        saved = yield from use_store(self._save)
        if saved is None:
            return Rejected(self.draft.key, 0, KEY_TAKEN)
        self.draft = saved

        ending = yield from self._try_within_budget()
        if isinstance(ending, Confirmed):
            yield from use_store(self.drafts.discard, saved.key)
            return ending

        # The doubt count covers this draft's other calls too: earlier, crashed and concurrent ones.
        never_accepted = not self._maybe_accepted and (yield from use_store(self.drafts.drop_doubt, saved.key))
        if never_accepted and self._problem and _is_refusal(self._problem) and ending != "window_closed":
            yield from use_store(self.drafts.discard, saved.key)
            return Rejected(saved.key, self._attempts, self._problem)
        return Unconfirmed(saved.key, self._attempts, ending, self._problem)

    def _save(self) -> Draft | None:
        """Return the draft as it was first saved, or None if its key belongs to another message."""
        if saved := self.drafts.add_doubt(self.draft):
            return saved
        earlier = self.drafts.get(self.draft.key) or self.draft
        is_retry = is_same_message(json.loads(earlier.body), json.loads(self.draft.body))
        return self.drafts.add_doubt(earlier) if is_retry else None

    def _try_within_budget(self) -> Steps[Confirmed | Reason]:
        while not self.cancelled() and time.monotonic() < self._deadline:
            self._attempts += 1
            in_window = time.time() < self.draft.created_at + self.budget.retry_window
            answer = yield from (self._post() if in_window else self._post_if_receipt_exists())
            if isinstance(answer, Confirmed):
                return answer
            self._problem = answer

            if answer.outcome == "key_expired":
                return "key_expired"
            if not _is_retryable(answer):
                if answer.code == replies.UNEXPECTED_REPLY:
                    return "unexpected_reply"
                return "refused" if in_window else "window_closed"

            # Add jitter to Retry-After, or clients that got the same value would all retry together.
            delay = (answer.retry_after or 0) + self._backoff(self._attempts)
            if self._attempts >= self.budget.attempts or time.monotonic() + delay >= self._deadline:
                break
            yield Sleep(delay)
        return "cancelled" if self.cancelled() else "budget_spent"

    def _post(self) -> Steps[Confirmed | Problem]:
        key = self.draft.key
        reply = yield Exchange(
            "POST", "/v1/messages", self.budget.attempt_timeout, self._deadline, self.draft.body, key
        )
        answer = replies.read(reply, 201, replies.receipt)
        if isinstance(answer, Receipt):
            return Confirmed(key, self._attempts, answer, reply.headers.get("idempotency-replayed") == "true")
        self._maybe_accepted |= not _is_refusal(answer) and answer.code != replies.NOT_CONNECTED
        return answer

    def _post_if_receipt_exists(self) -> Steps[Confirmed | Problem]:
        """Confirm a draft that is past the retry window. With no receipt it stays unconfirmed, and is not posted."""
        reply = yield Exchange("GET", f"/v1/receipts/{self.draft.key}", self.budget.attempt_timeout, self._deadline)
        answer = replies.read(reply, 200, replies.receipt)
        if isinstance(answer, Problem):
            return answer
        # The key has a receipt, so a post cannot create a message. It checks that the receipt is for this body.
        return (yield from self._post())


def _is_refusal(problem: Problem) -> bool:
    """Return whether outboxd itself answered that this attempt stored nothing."""
    return problem.outcome in ("rejected", "payload_mismatch") and 400 <= (problem.status or 0) < 500


def _is_retryable(problem: Problem) -> bool:
    """Return whether the same request might succeed later."""
    if problem.status is None or problem.code == "IDEMPOTENCY_IN_PROGRESS":
        return True
    return not 300 <= problem.status < 500 or problem.status in (408, 425, 429)
