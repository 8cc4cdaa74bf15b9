"""The blocking client."""

import queue
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, Self, TypeVar, Unpack

import httpx

from outboxd_client import batch, calls
from outboxd_client.budget import Budget
from outboxd_client.drafts import Draft, DraftStore
from outboxd_client.endpoint import LIMITS, TIMED_OUT, Endpoint, checked_secret, no_token, problem_from
from outboxd_client.message import Message
from outboxd_client.replies import NO_REPLY, Reply
from outboxd_client.results import Problem, Receipt, Result, Suppression, Token
from outboxd_client.steps import Exchange, Sleep, Steps, UseStore
from outboxd_client.submission import Submission, new_draft

T = TypeVar("T")

CANCEL_CHECK_SECONDS = 0.05


class Client:
    """A thread-safe, blocking client. To end a call early, set its `cancel` event from another thread.

    `api_key` may be a function that returns a current OAuth access token. It is called before each request.
    """

    def __init__(
        self,
        url: str,
        api_key: str | Callable[[], str],
        *,
        drafts: DraftStore,
        budget: Budget | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self.drafts = drafts
        self.budget = budget or Budget()
        self._endpoint = Endpoint(url, ssl_context)
        self._secret = api_key if callable(api_key) else checked_secret(api_key)
        self._http = httpx.Client(verify=self._endpoint.ssl_context, limits=LIMITS)

    def send(self, message: Message, *, key: str | None = None, cancel: threading.Event | None = None) -> Result:
        """Save and send a new message. Its idempotency key is random unless you give one."""
        return self._submit(new_draft(message, key), cancel)

    def send_batch(
        self, messages: Iterable[Message], *, keys: Iterable[str] | None = None, cancel: threading.Event | None = None
    ) -> list[Result]:
        """Save and send any number of messages, up to 500 in a request. Return a result for each, in order."""
        cancel = cancel or threading.Event()
        return self._run(batch.send(batch.new_drafts(messages, keys), self.drafts, self.budget, cancel.is_set), cancel)

    def retry(self, key: str, *, cancel: threading.Event | None = None) -> Result:
        """Send a saved draft again, with a fresh budget. Raises KeyError if no draft has this key."""
        if (draft := self.drafts.get(key)) is None:
            raise KeyError(key)
        return self._submit(draft, cancel)

    def resume(self, *, cancel: threading.Event | None = None) -> list[Result]:
        """Retry every saved draft, oldest first."""
        return [self._submit(draft, cancel) for key in self.drafts.pending() if (draft := self.drafts.get(key))]

    def get_message(self, message_id: str) -> dict[str, Any]:
        """Return the message's current state, recipients and attempts."""
        return self._run(calls.get_message(self.budget, message_id))

    def cancel_message(self, message_id: str) -> dict[str, Any]:
        """Cancel a message that has not been sent yet."""
        return self._run(calls.cancel_message(self.budget, message_id))

    def erase_message(self, message_id: str) -> None:
        """Cancel the message if it is unfinished, and erase its subject, body and attachments."""
        self._run(calls.erase_message(self.budget, message_id))

    def list_messages(self, **filters: Unpack[calls.MessageFilter]) -> Iterator[dict[str, Any]]:
        """Yield this client's messages, newest first. Pages are fetched as they are needed."""
        return self._each(partial(calls.list_messages, self.budget, filters))

    def list_suppressions(self, *, stream: str | None = None) -> Iterator[Suppression]:
        """Yield the account's suppressed addresses, in order. Pages are fetched as they are needed."""
        return self._each(partial(calls.list_suppressions, self.budget, stream))

    def find_suppression(self, address: str, *, stream: str | None = None) -> Suppression | None:
        """Return the entry that would stop a mail to this address, in this stream or in none."""
        return self._run(calls.find_suppression(self.budget, address, stream))

    def add_suppression(self, address: str, *, cause: str | None = None, stream: str | None = None) -> Suppression:
        """Stop mail to an address, including mail that is queued."""
        return self._run(calls.add_suppression(self.budget, address, cause, stream))

    def remove_suppression(self, address: str, *, stream: str | None = None) -> None:
        """Lift the address's entry for one stream, or else all of its entries."""
        self._run(calls.remove_suppression(self.budget, address, stream))

    def find_receipt(self, key: str) -> Receipt | None:
        """Return the key's receipt, or None. None does not mean unsent: an attempt may still commit."""
        return self._run(calls.find_receipt(self.budget, key))

    def mint_token(self, user: str, *, reply_to: str | None = None, expires_in: int | None = None) -> Token:
        """Create a short-lived token for one user's browser."""
        return self._run(calls.mint_token(self.budget, user, reply_to, expires_in))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _submit(self, draft: Draft, cancel: threading.Event | None) -> Result:
        cancel = cancel or threading.Event()
        return self._run(Submission(draft, self.drafts, self.budget, cancel.is_set).run(), cancel)

    def _each(self, get_page: Callable[[str | None], Steps[calls.Page[T]]]) -> Iterator[T]:
        cursor = None
        while True:
            items, cursor = self._run(get_page(cursor))
            yield from items
            if cursor is None:
                return

    def _run(self, steps: Steps[T], cancel: threading.Event | None = None) -> T:
        cancel = cancel or threading.Event()
        step_result: object = None
        while True:
            try:
                step = steps.send(step_result)
            except StopIteration as stop:
                result: T = stop.value
                return result
            match step:
                case UseStore(call):
                    step_result = call()
                case Sleep(seconds):
                    step_result = cancel.wait(seconds)
                case Exchange():
                    step_result = self._exchange(step, cancel)

    def _exchange(self, exchange: Exchange, cancel: threading.Event) -> Reply | Problem:
        """Make one request, in a thread that can be abandoned: httpx cannot bound a DNS lookup or a slow reply."""
        stop_at = min(time.monotonic() + exchange.timeout, exchange.deadline)
        answers = queue.SimpleQueue[Reply | Problem | Exception]()

        def fetch() -> None:
            try:
                answers.put(self._fetch(exchange, stop_at))
            except (httpx.RequestError, OSError) as error:
                answers.put(problem_from(error))
            except Exception as error:
                answers.put(error)

        threading.Thread(target=fetch, name="outboxd-client", daemon=True).start()
        while (left := stop_at - time.monotonic()) > 0:
            with suppress(queue.Empty):
                answer = answers.get(timeout=min(left, CANCEL_CHECK_SECONDS))
                if isinstance(answer, Exception):
                    raise answer
                return answer
            if cancel.is_set():
                return Problem(NO_REPLY, "The call was cancelled before a reply came.")
        return TIMED_OUT

    def _fetch(self, exchange: Exchange, stop_at: float) -> Reply | Problem:
        try:
            secret = checked_secret(self._secret()) if callable(self._secret) else self._secret
        except Exception as error:
            return no_token(error)
        if time.monotonic() > stop_at:  # The caller has stopped waiting.
            return TIMED_OUT
        body = bytearray()
        with closing(self._http.send(self._endpoint.request(exchange, secret), stream=True)) as response:
            for chunk in response.iter_bytes():
                if time.monotonic() > stop_at:
                    return TIMED_OUT
                body += chunk
        return Reply(response.status_code, response.headers, bytes(body))
