"""Where a drill's mail goes. Each relay keeps its own record of copies, which owes nothing to outboxd's."""

import contextlib
from dataclasses import dataclass, field
from functools import partial

from tests.drill.history import Copy, Refusal
from tests.support.postfix import Postfix
from tests.support.proxy import Proxy
from tests.support.relay import Relay, header
from tests.support.resend import Resend

CONNECTIONS = 16
WORKER_HEADER = "X-Drill-Worker"
GONE, GREYLISTED = "gone.", "grey."  # How such addresses begin.


@dataclass(eq=False)
class Rule:
    stage: str
    action: object
    times: int | None
    to: str | None
    providers: tuple[str, ...]
    steps: list = field(default_factory=list)  # Those that it has acted on.

    def applies(self, provider, step):
        if self.stage != step.stage or len(self.steps) == self.times:
            return False
        if self.to:
            return self.to in ([step.recipient] if step.recipient else step.recipients)
        return provider in self.providers


class JournalledCopies:
    """Takes the place of a stand-in's list of copies, and writes each to the journal."""

    def __init__(self, journal, provider):
        self._journal, self._provider, self._count = journal, provider, 0
        self.last_at = 0

    def __len__(self):
        return self._count

    def append(self, copy):
        self._count, self.last_at = self._count + 1, copy.arrived_at
        for address in copy.recipients:
            self._journal.record(Copy(address, copy.notification_id, copy.arrived_at, self._provider))


class ScriptedRelays:
    """Each refuses `gone.` addresses, defers `grey.` ones once, and otherwise does as the rules in force say."""

    def __init__(self, stack, journal, **servers):
        self.servers = {name: stack.enter_context(server) for name, server in servers.items()}
        for name, server in servers.items():
            server.script, server.copies = partial(self._answer, name), JournalledCopies(journal, name)
        self._journal, self._greylisted, self._rules = journal, set(), ()

    def providers(self, worker):
        """Mail over SMTP names its worker. Resend would refuse a retry that named another."""
        return {
            name: server.settings(
                connections=CONNECTIONS,
                order=order,
                headers={WORKER_HEADER: str(worker)} if isinstance(server, Relay) else None,
            )
            for order, (name, server) in enumerate(self.servers.items(), 1)
        }

    @contextlib.contextmanager
    def rule(self, stage, action, *, times=None, to=None, providers=("main",)):
        """A rule for one address holds at every provider, and goes before the general ones."""
        rule = Rule(stage, action, times, to, providers)
        self._rules = (rule, *self._rules) if to else (*self._rules, rule)
        try:
            yield rule
        finally:
            self._rules = tuple(other for other in self._rules if other is not rule)

    def took_mail(self, provider, since):
        return self.servers[provider].copies.last_at > since

    def finish(self):
        """Its copies are in the journal already."""

    def _answer(self, provider, step):
        for rule in self._rules:
            if rule.applies(provider, step):
                rule.steps.append(step)
                return rule.action
        address = step.recipient or ""
        if address.startswith(GONE):
            self._journal.record(Refusal(address))
            return "550 5.1.1 No such user"
        if address.startswith(GREYLISTED) and address not in self._greylisted:
            self._greylisted.add(address)
            return "450 4.2.0 Greylisted"
        return None


class PostfixRelay:
    """Debian's Postfix over STARTTLS, behind a proxy. Its copies are counted from its log."""

    def __init__(self, stack, journal):
        self._journal = journal
        self.server = stack.enter_context(Postfix(unknown_users=GONE))
        self.link = stack.enter_context(Proxy(self.server.port))

    def providers(self, worker):
        return {"main": self.server.settings(port=self.link.port, connections=CONNECTIONS)}

    def finish(self):
        for at, address, message_id in self.server.deliveries():
            self._journal.record(Copy(address, message_id.partition("@")[0], at))
        for address in self.server.refused():
            self._journal.record(Refusal(address))


def plain(stack, journal):
    return ScriptedRelays(stack, journal, main=Relay())


def deduping(stack, journal):
    return ScriptedRelays(stack, journal, main=Relay(dedupe_seconds=86_400))


def with_backup(stack, journal):
    return ScriptedRelays(stack, journal, main=Relay(), backup=Relay())


def resend_with_backup(stack, journal):
    return ScriptedRelays(stack, journal, main=Resend(), backup=Relay())


def worker_of(step):
    return int(header(step.raw, WORKER_HEADER))
