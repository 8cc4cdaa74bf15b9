"""What the stand-in providers share: a thread to run in, a script of faults, and a record of each copy.

A script is a function from a step of the conversation to an action, or to None for the normal answer:

    relay.script = lambda step: "550 5.1.1 No such user" if step.recipient == "gone@example.com" else None
    relay.answer("dot", STORE_THEN_DROP, times=1)
    relay.answer("dot", hold := Hold()); ...; hold.release()
"""

import asyncio
import threading
import time
import warnings
from collections import Counter
from dataclasses import dataclass, field
from email import message_from_bytes, policy

import uvloop

DROP = object()  # Hang up with no answer.


@dataclass
class Store:
    """Keep the mail, whatever is answered. For the step at which the whole mail has arrived."""

    then: object = None


STORE_THEN_DROP = Store(DROP)


@dataclass
class Delay:
    seconds: float
    then: object = None


class Hold:
    """Answer only after `release()`. `Hold()` keeps the mail once released; `Store(Hold())` keeps it at once."""

    def __init__(self, then=None):
        self.then = then
        self.reached = threading.Event()
        self.count = 0  # How many steps it has held.
        self.released = False

    def release(self):
        self.released = True


@dataclass(slots=True)
class Step:
    stage: str
    sender: str | None = None
    recipient: str | None = None  # At "rcpt" only.
    recipients: list[str] = field(default_factory=list)
    notification_id: str | None = None  # Once the whole mail has arrived.
    raw: bytes = b""


@dataclass(slots=True)
class Copy:
    sender: str
    recipients: list[str]
    raw: bytes  # The mail as it was before dot-stuffing, or the body of the HTTP request.
    notification_id: str | None
    dedupe_key: str | None
    id: str  # What the stand-in calls it in its answer.
    arrived_at: float = field(default_factory=time.time)

    @property
    def message(self):
        return message_from_bytes(self.raw, policy=policy.default)


def once_each(receipts):
    """What `copies_by_id` returns if each of these messages arrived once, and no other."""
    return {receipt["notification_id"]: 1 for receipt in receipts}


class ScriptedServer:
    """Listens on loopback from a thread of its own. After `stop`, `start` listens on the same port again."""

    def __init__(self, dedupe_seconds):
        self.port = 0
        self.script = None
        self.copies = []
        self.dedupe_seconds = dedupe_seconds
        self.deduped = 0
        self._by_key = {}
        self._thread = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def start(self):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._listen())
        return self

    def stop(self):
        """Stop listening and cut every connection. Copies and dedupe keys are kept."""
        if self._thread:
            self._call(self._shut_down())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            # Closing also cuts half-made TLS connections. It warns of each, and hangs if warnings are errors.
            with warnings.catch_warnings(action="ignore", category=ResourceWarning):
                self._loop.close()
            self._thread = None

    def answer(self, stage, action, *, times=None, to=None):
        """Add a rule ahead of the present script: at `stage`, `times` times or always, for recipient `to` or all."""
        earlier, used = self.script, 0

        def script(step):
            nonlocal used
            concerned = [step.recipient] if step.recipient else step.recipients
            if step.stage == stage and used != times and (to is None or to in concerned):
                used += 1
                return action
            return earlier(step) if earlier else None

        self.script = script

    def copies_by_id(self):
        return Counter(copy.notification_id for copy in list(self.copies))

    def copies_to(self, address):
        return [copy for copy in list(self.copies) if address in copy.recipients]

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(10)

    async def _shut_down(self):
        await self._close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _play(self, step, store=None):
        """Run the script, wait as it says, and return what is left to do: None, DROP or an answer."""
        script = self.script
        action = script(step) if script else None
        while isinstance(action, Store | Delay | Hold):
            if isinstance(action, Store):
                store()
            elif isinstance(action, Delay):
                await asyncio.sleep(action.seconds)
            else:
                action.count += 1
                action.reached.set()
                while not action.released:
                    await asyncio.sleep(0.005)
            action = action.then
        return action

    def _remembered(self, key):
        copy = self._by_key.get(key)
        return copy if copy and time.time() - copy.arrived_at < self.dedupe_seconds else None

    def _keeper(self, step, key):
        """A function that keeps this mail once, however often it is called."""
        kept = []

        def store():
            if not kept:
                kept.append(self._keep(step, key))
            return kept[0]

        return store

    def _keep(self, step, key):
        """Record a copy, unless its key is remembered. Returns the copy that stands for this mail."""
        if first := self._remembered(key):
            self.deduped += 1
            return first
        copy = Copy(step.sender, step.recipients, step.raw, step.notification_id, key, f"Q{len(self.copies):09X}")
        self.copies.append(copy)
        if key and self.dedupe_seconds:
            self._by_key[key] = copy
        return copy
