"""One face on the sync, async, browser and Node clients, so that one test holds them all to the same rule.

Every call makes a new client on the same drafts, as a restarted application would.
"""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from outboxd_client import AsyncClient, Budget, Client

QUICK = {"backoff_base": 0.001, "backoff_cap": 0.01}
NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them would be most of a test's time.


class Caller:
    credential = "a-key"

    def send(self, message=None, **budget):
        return self.call("send", message or {"text": "Hello"}, QUICK | budget)

    def retry(self, key, **budget):
        return self.call("retry", key, QUICK | budget)


class SyncCaller(Caller):
    def __init__(self, url, drafts):
        self.url, self.drafts = url, drafts

    def pending(self):
        return self.drafts.pending()

    def call(self, method, argument, budget):
        result = self.run(method, argument, drafts=self.drafts, budget=Budget(**budget), ssl_context=NO_AUTHORITIES)
        problem = getattr(result, "problem", None)
        return SimpleNamespace(
            state=result.state,
            key=result.key,
            attempts=result.attempts,
            reason=getattr(result, "reason", None),
            replayed=getattr(result, "replayed", None),
            message_id=result.receipt.id if result else getattr(result, "message_id", None),
            code=problem and problem.code,
            retry_after=problem and problem.retry_after,
            fields=problem and [error.field for error in problem.errors],
        )

    def run(self, method, argument, **options):
        with Client(self.url, self.credential, **options) as client:
            return getattr(client, method)(argument)


class AsyncCaller(SyncCaller):
    def run(self, method, argument, **options):
        async def call():
            async with AsyncClient(self.url, self.credential, **options) as client:
                return await getattr(client, method)(argument)

        with ThreadPoolExecutor() as thread:  # Playwright may hold this thread's event loop.
            return thread.submit(asyncio.run, call()).result()


class BrowserCaller(Caller):
    SCRIPT = """async ({ url, token, method, argument, budget }) => {
        const { Outbox } = await import(`${url}/static/outboxd.js`);
        return new Outbox({ token, user: "ada", budget })[method](argument);
    }"""

    def __init__(self, url, page):
        self.url, self.page = url, page

    def pending(self):
        return [draft["key"] for draft in self.run("pending", None, {})]

    def call(self, method, argument, budget):
        result = self.run(method, argument, dict(map(in_milliseconds, budget.items())))
        problem = result.get("problem") or {}
        return SimpleNamespace(
            **{name: result.get(name) for name in ("state", "key", "attempts", "reason", "replayed")},
            message_id=result.get("receipt", {}).get("id") or result.get("messageId"),
            code=problem.get("code"),
            retry_after=problem.get("retryAfterMs") and problem["retryAfterMs"] / 1000,
            fields=[error["field"] for error in problem.get("errors", [])],
        )

    def run(self, method, argument, budget):
        call = {"url": self.url, "token": self.credential, "method": method, "argument": argument, "budget": budget}
        return self.page.evaluate(self.SCRIPT, call)


class NodeCaller(BrowserCaller):
    SCRIPT = """({ url, apiKey, folder, method, argument, budget }) =>
        new outboxd.Client({ url, apiKey, budget, drafts: new outboxd.FileDrafts(folder) })[method](argument)"""

    def __init__(self, url, node, folder):
        self.url, self.node, self.folder = url, node, str(folder)

    def run(self, method, argument, budget):
        call = {"method": method, "argument": argument, "budget": budget}
        return self.node.evaluate(
            self.SCRIPT, {"url": self.url, "apiKey": self.credential, "folder": self.folder} | call
        )


def in_milliseconds(setting):
    name, value = setting
    if name == "attempts":
        return setting
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest)) + "Ms", value * 1000
