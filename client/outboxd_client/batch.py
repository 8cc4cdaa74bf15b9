"""Sends many drafts in few requests.

Each draft has its own Submission, which decides its retries and its result. This module runs them side by side, and
merges the steps that they ask for: one write to the store, one request, one wait.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

from outboxd_client import replies
from outboxd_client.budget import Budget
from outboxd_client.drafts import Draft, DraftStore, TransactionalStore
from outboxd_client.message import Message
from outboxd_client.replies import Reply
from outboxd_client.results import Problem, Result, Unconfirmed
from outboxd_client.steps import Exchange, Sleep, Step, Steps, UseStore, use_store
from outboxd_client.submission import Submission, new_draft

MAX_ITEMS = 500
MAX_BYTES = 1_000_000  # Within the 1 MiB that nginx allows by default.
ITEM_OVERHEAD = 200  # The longest key, and the JSON around it.


def new_drafts(messages: Iterable[Message], keys: Iterable[str] | None) -> list[Draft]:
    if keys is None:
        return [new_draft(message, None) for message in messages]
    messages, keys = list(messages), list(keys)
    if len(keys) != len(messages):
        raise ValueError(f"Give one key for each message. Messages: {len(messages)}, keys: {len(keys)}.")
    return list(map(new_draft, messages, keys))


def send(
    drafts: Sequence[Draft], store: DraftStore, budget: Budget, cancelled: Callable[[], bool] = lambda: False
) -> Steps[list[Result]]:
    """Return a result for each draft, in order. Each request's drafts get a budget of their own."""
    distinct = {(draft.key, draft.body): draft for draft in drafts}
    results: list[Result] = []
    gave_up = False
    for group in _groups(distinct.values()):
        # Once a whole request has spent its budget, the rest are only saved. Each would wait out the same outage.
        deadline = time.monotonic() + (0 if gave_up else budget.deadline)
        backoff = cache(budget.backoff)  # One random delay for all: the longest of many would hardly be random.
        runs = [Submission(draft, store, budget, cancelled, deadline, backoff).run() for draft in group]
        ended = yield from _run_together(runs, store)
        gave_up = all(isinstance(result, Unconfirmed) and result.reason == "budget_spent" for result in ended)
        results += ended
    by_draft = dict(zip(distinct, results, strict=True))
    return [by_draft[draft.key, draft.body] for draft in drafts]


def _groups(drafts: Iterable[Draft]) -> Iterator[list[Draft]]:
    group: list[Draft] = []
    size = 0
    for draft in drafts:
        item_size = len(draft.body) + ITEM_OVERHEAD
        if group and (len(group) == MAX_ITEMS or size + item_size > MAX_BYTES):
            yield group
            group, size = [], 0
        group.append(draft)
        size += item_size
    if group:
        yield group


def _run_together(runs: Sequence[Steps[Result]], store: DraftStore) -> Steps[list[Result]]:
    results: dict[int, Result] = {}
    waiting: dict[int, Step] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(runs)))
    while True:
        for index, answer in answers.items():
            try:
                waiting[index] = runs[index].send(answer)
            except StopIteration as stop:
                results[index] = stop.value
                waiting.pop(index, None)
        if not waiting:
            return [results[index] for index in range(len(runs))]
        answers = yield from _perform_next(waiting, store)


def _perform_next(waiting: dict[int, Step], store: DraftStore) -> Steps[dict[int, Any]]:
    """Perform the waiting steps of one kind, and return their results by index."""
    if calls := {index: step.call for index, step in waiting.items() if isinstance(step, UseStore)}:
        return (yield from use_store(_call_together, store, calls))
    exchanges = {index: step for index, step in waiting.items() if isinstance(step, Exchange)}
    for index, exchange in exchanges.items():
        if exchange.method == "GET" or len(exchanges) == 1:
            return {index: (yield exchange)}
    if exchanges:
        return dict(zip(exchanges, (yield from _post_together(list(exchanges.values()))), strict=True))
    yield max(step for step in waiting.values() if isinstance(step, Sleep))
    return dict.fromkeys(waiting)


def _call_together(store: DraftStore, calls: dict[int, Callable[[], object]]) -> dict[int, object]:
    with store.transaction() if isinstance(store, TransactionalStore) else nullcontext():
        return {index: call() for index, call in calls.items()}


def _post_together(posts: list[Exchange]) -> Steps[Sequence[Reply | Problem]]:
    """Make one request, and return the reply that each post would have got alone."""
    items = (b'{"idempotency_key":"%b","message":%b}' % (str(post.key).encode(), post.body or b"") for post in posts)
    reply = yield posts[0]._replace(path="/v1/messages/batch", body=b'{"items":[%b]}' % b",".join(items), key=None)
    answer = replies.read(reply, 200, partial(_item_replies, len(posts)))
    return [answer] * len(posts) if isinstance(answer, Problem) else answer


def _item_replies(count: int, document: Any) -> list[Reply]:
    if len(document["results"]) != count:
        raise ValueError("results")
    return [_item_reply(dict(result)) for result in document["results"]]


def _item_reply(result: dict[str, Any]) -> Reply:
    headers = {
        "idempotency-replayed": json.dumps(result.get("replayed")),
        "retry-after": str(result.get("retry_after", "")),
    }
    return Reply(int(result["status"]), headers, json.dumps(result.get("receipt") or result["problem"]).encode())
