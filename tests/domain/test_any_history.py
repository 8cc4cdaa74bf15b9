"""Seeded random histories of one message, checked against what two providers really did."""

import random

import pytest

from outboxd.delivery import actions, provider_events, transitions
from outboxd.delivery.actions import Risk
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.model import ACCEPTED_BY_PROVIDER, IN_OUTBOX, RecipientState
from outboxd.delivery.provider_events import ProviderEvent, RecipientUpdate
from outboxd.delivery.results import SPLIT_ENVELOPE, RecipientOutcome, Result
from tests.domain.deliveries import POLICY, WINDOW, at, attempt, claim, expire_lease, new_delivery, states

ADDRESSES = "abc"


def event_about(addresses, state=RecipientState.DELIVERED):
    return ProviderEvent("n", None, [RecipientUpdate(address, state) for address in addresses])


class History:
    """Providers that do what their replies say, workers that may die or report late, and events that come any time."""

    def __init__(self, seed, dedupe, if_unsure, replay_at_most):
        self.chance, self.dedupe, self.replay_at_most = random.Random(seed), dedupe, replay_at_most
        self.delivery, self.when = new_delivery(ADDRESSES, if_unsure=if_unsure), 0
        self.copies, self.unknowns = dict.fromkeys(ADDRESSES, 0), dict.fromkeys(ADDRESSES, 0)
        self.keys_seen, self.events, self.late_results, self.log = {}, [], [], [seed]

    def step(self):
        delivery = self.delivery
        self.when += self.chance.choice([1, 1, 1, 460, 950])
        now = at(self.when)
        self.hear_news()
        if delivery.state in IN_OUTBOX:
            transitions.apply_deadlines(delivery, {}, POLICY, now)
        if delivery.state not in {*IN_OUTBOX, "sent"}:
            risk, _ = actions.replay_risk(delivery, now)
            if risk is not Risk.MAY_DUPLICATE or self.replay_at_most is Risk.MAY_DUPLICATE:
                actions.replay(delivery, now, now)
        if delivery.state in IN_OUTBOX:
            self.send(delivery.pinned_to or self.chance.choice(["main", "main", "backup"]))

    def send(self, provider):
        delivery, chance, dedupe = self.delivery, self.chance, self.dedupe[provider]
        lease, envelope = claim(delivery, self.when, provider, dedupe), delivery.envelope()
        at_rcpt = {address: chance.choice([None] * 4 + ["deferred", "refused"]) for address in envelope.addresses}
        at_dot = chance.choice(["sent", "sent", "unknown", "unknown but kept", "deferred", "refused", "unavailable"])
        results = [at_rcpt[address] or at_dot.removesuffix(" but kept") for address in envelope.addresses]
        taken = [address for address in envelope.addresses if not at_rcpt[address]]
        if dedupe and taken != envelope.addresses:
            results, taken = [at_rcpt[address] or SPLIT_ENVELOPE for address in envelope.addresses], []
        worker = chance.choice(["reports"] * 4 + ["dies", "is late"])
        self.log.append((self.when, provider, envelope, at_rcpt, at_dot, worker))
        if taken and at_dot in ("sent", "unknown but kept"):
            self.keep(provider, envelope.dedupe_key, taken)
        self.hear_news()
        in_time = worker == "reports" and delivery.state in IN_OUTBOX
        for address in taken:
            self.unknowns[address] += at_dot.startswith("unknown") or not in_time

        outcomes = [one if one is SPLIT_ENVELOPE else RecipientOutcome(Result(one), one, one) for one in results]
        result = AttemptResult(lease, envelope, outcomes)
        if delivery.state not in IN_OUTBOX:  # News has finished the message, which ends its lease.
            delivery.lease = None
        elif in_time:
            return transitions.complete_attempt(delivery, result, POLICY, at(self.when))
        else:
            transitions.expire_lease(delivery, POLICY, at(self.when))
        return self.late_results.append(result) if worker != "dies" and result.anyone_sent() else None

    def keep(self, provider, key, taken):
        if self.dedupe[provider] and self.when - self.keys_seen.get((provider, key), -WINDOW) < WINDOW:
            return
        self.keys_seen[provider, key] = self.when
        for address in taken:
            self.copies[address] += 1
            self.events.append((provider, event_about(address)))
        self.events.append((provider, event_about(ADDRESSES, RecipientState.SENT)))  # It names all in the headers.

    def hear_news(self):
        if self.events and self.chance.random() < 0.3:
            provider, event = self.chance.choice(self.events)
            self.log.append((provider, event.updates))
            provider_events.apply(self.delivery, provider, event, at(self.when))
        if self.late_results and self.chance.random() < 0.3:
            self.log.append("a late result")
            transitions.complete_late_attempt(self.delivery, self.late_results.pop(), at(self.when))


@pytest.mark.parametrize("replay_at_most", [Risk.COVERED, Risk.MAY_DUPLICATE])
@pytest.mark.parametrize("if_unsure", [None, "hold", "resend"])
@pytest.mark.parametrize(("main", "backup"), [(None, None), (WINDOW, None), (WINDOW, WINDOW)])
def test_the_promises_hold_at_every_step(main, backup, if_unsure, replay_at_most):
    never_twice = replay_at_most is Risk.COVERED and (if_unsure == "hold" or (backup and if_unsure is None))
    for seed in range(1000):
        history = History(seed, {"main": main, "backup": backup}, if_unsure, replay_at_most)
        for _ in range(8):
            history.step()
            for recipient in history.delivery.recipients:
                copies = history.copies[recipient.address]
                assert copies <= (1 if never_twice else 1 + history.unknowns[recipient.address]), history.log
                if recipient.state in ACCEPTED_BY_PROVIDER:
                    assert copies >= 1, history.log
                elif not recipient.doubts:
                    assert copies == 0, history.log


def test_after_a_crash_at_a_plain_relay_an_event_speaks_only_for_its_own_recipient():
    expire_lease(plain := new_delivery("ab"))
    expire_lease(deduping := new_delivery("ab"), dedupe=WINDOW)
    attempt(reported := new_delivery("ab"), "unknown")

    for delivery in (plain, deduping, reported):
        provider_events.apply(delivery, "main", event_about("a"), at(1))

    assert states(plain) == ["retrying", "delivered", "pending"]
    assert states(deduping) == states(reported) == ["sent", "delivered", "sent"]
