"""Where a drill's mail goes. Each relay keeps its own record of copies, which owes nothing to outboxd's."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.drill.history import Copy
from tests.support.postfix import Postfix
from tests.support.proxy import Proxy
from tests.support.relay import Relay, header
from tests.support.resend import Resend

CONNECTIONS = 4
WORKER_HEADER = "X-Drill-Worker"
GONE, GREYLISTED = "gone.", "grey."  # How such addresses begin.


@dataclass(eq=False)
class Rule:
    stage: str
    action: object
    times: int | None
    applies: Callable
    steps: list = field(default_factory=list)  # Those that it has acted on.


class ScriptedRelay:
    """Refuses `gone.` addresses, defers `grey.` ones once, and otherwise does as the rules in force say."""

    def __init__(self, stack, server):
        self.server = stack.enter_context(server)
        self.server.script = self._answer
        self.refused = set()
        self._greylisted = set()
        self._rules = ()

    def providers(self, worker):
        return {"main": self.server.settings(connections=CONNECTIONS, headers={WORKER_HEADER: str(worker)})}

    @contextlib.contextmanager
    def rule(self, stage, action, *, times=None, to=None):
        """A rule for one address goes before the general ones."""
        rule = Rule(stage, action, times, lambda step: to is None or to in _addresses(step))
        self._rules = (rule, *self._rules) if to else (*self._rules, rule)
        try:
            yield rule
        finally:
            self._rules = tuple(other for other in self._rules if other is not rule)

    def copies(self):
        """Each with its time of arrival."""
        return [
            (copy.arrived_at, Copy(address, copy.notification_id))
            for copy in self.server.copies
            for address in copy.recipients
        ]

    def _answer(self, step):
        for rule in self._rules:
            if rule.stage == step.stage and len(rule.steps) != rule.times and rule.applies(step):
                rule.steps.append(step)
                return rule.action
        address = step.recipient or ""
        if address.startswith(GONE):
            self.refused.add(address)
            return "550 5.1.1 No such user"
        if address.startswith(GREYLISTED) and address not in self._greylisted:
            self._greylisted.add(address)
            return "450 4.2.0 Greylisted"
        return None


class WithBackup(ScriptedRelay):
    """The rules apply to the first provider. The second stays healthy."""

    def __init__(self, stack, server):
        super().__init__(stack, server)
        self.backup = ScriptedRelay(stack, Relay())
        self.backup.refused = self.refused

    def providers(self, worker):
        return super().providers(worker) | {"backup": self.backup.providers(worker)["main"] | {"order": 2}}

    def copies(self):
        return super().copies() + self.backup.copies()


class PostfixRelay:
    """Debian's Postfix over STARTTLS, behind a proxy. Its copies are counted from its log."""

    def __init__(self, stack):
        self.server = stack.enter_context(Postfix(unknown_users=GONE))
        self.link = stack.enter_context(Proxy(self.server.port))

    def providers(self, worker):
        return {"main": self.server.settings(port=self.link.port, connections=CONNECTIONS)}

    @property
    def refused(self):
        return self.server.refused()

    def copies(self):
        return [
            (at, Copy(address, message_id.partition("@")[0])) for at, address, message_id in self.server.deliveries()
        ]


RELAYS = {
    "plain": lambda stack: ScriptedRelay(stack, Relay()),
    "deduping": lambda stack: ScriptedRelay(stack, Relay(dedupe_seconds=86_400)),
    "failover": lambda stack: WithBackup(stack, Relay()),
    "resend": lambda stack: WithBackup(stack, Resend()),
    "postfix": PostfixRelay,
}


def worker_of(step):
    return int(header(step.raw, WORKER_HEADER))


def _addresses(step):
    return [step.recipient] if step.recipient else step.recipients
