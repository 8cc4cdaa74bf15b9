"""The asyncio client."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Self, TypeVar, Unpack

import httpx

from outboxd_client import batch, calls
from outboxd_client.budget import Budget
from outboxd_client.drafts import Draft, DraftStore, MemoryDrafts
from outboxd_client.endpoint import LIMITS, Endpoint, checked_secret, no_token, problem_from
from outboxd_client.message import Message
from outboxd_client.replies import NOT_CONNECTED, Reply
from outboxd_client.results import Problem, Receipt, Result, Suppression, Token
from outboxd_client.steps import Exchange, Sleep, Steps, UseStore
from outboxd_client.submission import Submission, new_draft

T = TypeVar("T")


class AsyncClient:
    """The asyncio version of `Client`. To end a call early, cancel its task. Its draft stays saved for a retry.

    `api_key` may be a function, plain or async, that gives a current OAuth access token before each request.
    """

    def __init__(
        self,
        url: str,
        api_key: str | Callable[[], str | Awaitable[str]],
        *,
        drafts: DraftStore,
        budget: Budget | None = None,
        ssl_context: ssl.SSLContext | None = None,
        connections: int = 32,
    ) -> None:
        if connections < 1:
            raise ValueError("connections must be at least 1.")
        self.drafts = drafts
        self.budget = budget or Budget()
        self._endpoint = Endpoint(url, ssl_context)
        self._secret = api_key if callable(api_key) else checked_secret(api_key)
        self._connections = connections
        self._slots = asyncio.Semaphore(connections)
        # An httpx client for each connection: a shared pool scans all its connections and waiters at every request.
        self._idle: list[httpx.AsyncClient] = []
        self._opened: list[httpx.AsyncClient] = []

    async def send(self, message: Message, *, key: str | None = None) -> Result:
        return await self._submit(new_draft(message, key))

    async def send_batch(self, messages: Iterable[Message], *, keys: Iterable[str] | None = None) -> list[Result]:
        return await self._run(batch.send(batch.new_drafts(messages, keys), self.drafts, self.budget))

    async def retry(self, key: str) -> Result:
        if (draft := await self._use_store(self.drafts.get, key)) is None:
            raise KeyError(key)
        return await self._submit(draft)

    async def resume(self) -> list[Result]:
        """Retry every saved draft, as many at a time as there are connections."""
        keys = await self._use_store(self.drafts.pending)
        waiting = iter(keys)
        results: dict[str, Result] = {}

        async def work() -> None:
            for key in waiting:
                if draft := await self._use_store(self.drafts.get, key):
                    results[key] = await self._submit(draft)

        async with asyncio.TaskGroup() as workers:
            for _ in range(self._connections):
                workers.create_task(work())
        return [results[key] for key in keys if key in results]

    async def get_message(self, message_id: str) -> dict[str, Any]:
        return await self._run(calls.get_message(self.budget, message_id))

    async def cancel_message(self, message_id: str) -> dict[str, Any]:
        return await self._run(calls.cancel_message(self.budget, message_id))

    async def erase_message(self, message_id: str) -> None:
        await self._run(calls.erase_message(self.budget, message_id))

    def list_messages(self, **filters: Unpack[calls.MessageFilter]) -> AsyncIterator[dict[str, Any]]:
        return self._each(partial(calls.list_messages, self.budget, filters))

    def list_suppressions(self, *, stream: str | None = None) -> AsyncIterator[Suppression]:
        return self._each(partial(calls.list_suppressions, self.budget, stream))

    async def find_suppression(self, address: str, *, stream: str | None = None) -> Suppression | None:
        return await self._run(calls.find_suppression(self.budget, address, stream))

    async def add_suppression(
        self, address: str, *, cause: str | None = None, stream: str | None = None
    ) -> Suppression:
        return await self._run(calls.add_suppression(self.budget, address, cause, stream))

    async def remove_suppression(self, address: str, *, stream: str | None = None) -> None:
        await self._run(calls.remove_suppression(self.budget, address, stream))

    async def find_receipt(self, key: str) -> Receipt | None:
        """Return the key's receipt, or None. None does not mean unsent: an attempt may still commit."""
        return await self._run(calls.find_receipt(self.budget, key))

    async def mint_token(self, user: str, *, reply_to: str | None = None, expires_in: int | None = None) -> Token:
        return await self._run(calls.mint_token(self.budget, user, reply_to, expires_in))

    async def aclose(self) -> None:
        for http in self._opened:
            await http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _submit(self, draft: Draft) -> Result:
        return await self._run(Submission(draft, self.drafts, self.budget).run())

    async def _each(self, get_page: Callable[[str | None], Steps[calls.Page[T]]]) -> AsyncIterator[T]:
        cursor = None
        while True:
            items, cursor = await self._run(get_page(cursor))
            for item in items:
                yield item
            if cursor is None:
                return

    async def _run(self, steps: Steps[T]) -> T:
        step_result: object = None
        while True:
            try:
                step = steps.send(step_result)
            except StopIteration as stop:
                result: T = stop.value
                return result
            match step:
                case UseStore(call):
                    step_result = await self._use_store(call)
                case Sleep(seconds):
                    await asyncio.sleep(seconds)
                    step_result = None
                case Exchange():
                    step_result = await self._exchange(step)

    async def _use_store(self, method: Callable[..., T], *arguments: object) -> T:
        if type(self.drafts) is MemoryDrafts:  # It never blocks, so it needs no thread.
            return method(*arguments)
        return await asyncio.to_thread(method, *arguments)

    async def _exchange(self, exchange: Exchange) -> Reply | Problem:
        try:
            async with asyncio.timeout(exchange.deadline - time.monotonic()):
                await self._slots.acquire()
        except TimeoutError:
            return Problem(NOT_CONNECTED, "All of the client's connections were busy until the deadline.")
        try:
            return await self._fetch(exchange)
        finally:
            self._slots.release()

    async def _fetch(self, exchange: Exchange) -> Reply | Problem:
        http = self._idle.pop() if self._idle else self._open()
        try:
            async with asyncio.timeout(min(exchange.timeout, exchange.deadline - time.monotonic())):
                if isinstance(secret := await self._current_secret(), Problem):
                    return secret
                response = await http.send(self._endpoint.request(exchange, secret))
        except (httpx.RequestError, OSError) as error:
            return problem_from(error)
        finally:
            self._idle.append(http)
        return Reply(response.status_code, response.headers, response.content)

    async def _current_secret(self) -> str | Problem:
        if not callable(self._secret):
            return self._secret
        try:
            token = self._secret()
            return checked_secret(token if isinstance(token, str) else await token)
        except Exception as error:
            return no_token(error)

    def _open(self) -> httpx.AsyncClient:
        self._opened.append(httpx.AsyncClient(verify=self._endpoint.ssl_context, limits=LIMITS))
        return self._opened[-1]
