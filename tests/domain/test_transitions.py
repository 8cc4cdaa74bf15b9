"""The rules that move a delivery, with no database."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from outboxd.delivery import actions, transitions
from outboxd.delivery.actions import Risk
from outboxd.delivery.attempts import AttemptResult
from outboxd.delivery.backoff import Backoff
from outboxd.delivery.model import IN_OUTBOX, Delivery, Lease, Priority, Recipient, RecipientState
from outboxd.delivery.results import SPLIT_ENVELOPE, Hint, RecipientOutcome, Result
from outboxd.delivery.transitions import RetryPolicy

START = datetime(2030, 1, 1, tzinfo=UTC)
POLICY = RetryPolicy(Backoff(5, 3600), give_up_seconds=86_400)
WINDOW = 1000  # Less its margin, 900 seconds.


def at(seconds):
    return START + timedelta(seconds=seconds)


def new_delivery(addresses="a", **fields):
    recipients = [Recipient(address, RecipientState.PENDING) for address in addresses]
    fixed = {"message_id": "m", "notification_id": "n", "account_id": 1, "sender": "s", "size": 1}
    return Delivery(**fixed, priority=Priority.NORMAL, state="queued", recipients=recipients, due_at=START, **fields)


def claim(delivery, when=0, provider="main", dedupe=None):
    delivery.lease = Lease("token", provider, at(when), dedupe)
    return delivery.lease


def attempt(delivery, *results, when=0, hint=None, **lease):
    """Claims and settles. One result stands for the whole envelope. Returns the envelope."""
    envelope = delivery.envelope()
    results = results * len(envelope.addresses) if len(results) == 1 else results
    outcomes = [one if one is SPLIT_ENVELOPE else RecipientOutcome(Result(one), one, one, hint) for one in results]
    transitions.complete_attempt(
        delivery, AttemptResult(claim(delivery, when, **lease), envelope, outcomes), POLICY, at(when)
    )
    return envelope


def expire_lease(delivery, when=0, **lease):
    claim(delivery, when, **lease)
    transitions.expire_lease(delivery, POLICY, at(when))


def states(delivery):
    return [delivery.state, *(recipient.state for recipient in delivery.recipients)]


def test_a_partial_refusal_retries_only_who_is_owed_under_a_key_of_its_own():
    delivery = new_delivery("abc")
    first = attempt(delivery, "sent", "refused", "deferred")
    assert states(delivery) == ["retrying", "sent", "failed", "pending"]

    second = attempt(delivery, "sent")

    assert (first.dedupe_key, second.addresses) == ("n", ["c"])
    assert second.dedupe_key.startswith("n.")
    assert (states(delivery), delivery.cause) == (["partial", "sent", "failed", "sent"], "refused")


def test_giving_up_counts_from_the_first_deferral_and_waiting_for_a_provider_is_free():
    delivery, day = new_delivery(), 86_400
    attempt(delivery, "unavailable", when=10 * day)
    assert (delivery.deferrals, delivery.due_at) == (0, START)
    attempt(delivery, "deferred", when=20 * day)
    attempt(delivery, "deferred", when=21 * day - 1)
    attempt(delivery, "unavailable", when=30 * day)
    assert delivery.state == "retrying"

    attempt(delivery, "deferred", when=30 * day)

    assert (delivery.state, delivery.cause) == ("failed", "gave up: deferred")


@pytest.mark.parametrize(("deferrals", "ceiling"), [(0, 5), (3, 40), (45, 3600), (1500, 3600)])
def test_backoff_is_jittered_up_to_a_ceiling_that_doubles_to_the_cap(deferrals, ceiling):
    delays = []
    for _ in range(200):
        attempt(delivery := new_delivery(deferrals=deferrals), "deferred")
        delays.append((delivery.due_at - START).total_seconds())
    assert 0 <= min(delays) < ceiling / 2 < max(delays) <= ceiling


def test_without_dedupe_an_unknown_is_resent_twice_and_then_held():
    delivery, seen = new_delivery(), []
    for _ in range(3):
        attempt(delivery, "unknown")
        seen.append(delivery.state)
    assert seen == ["retrying", "retrying", "held"]
    assert actions.replay_risk(delivery, START) == (Risk.MAY_DUPLICATE, None)


def test_hold_means_no_second_try():
    attempt(lost := new_delivery(if_unsure="hold"), "unknown")
    expire_lease(lapsed := new_delivery(if_unsure="hold"))
    assert (lost.state, lapsed.state) == ("held", "held")


def test_inside_the_window_retries_stay_with_that_provider_and_a_success_ends_the_doubt():
    delivery = new_delivery(if_unsure="hold")
    attempt(delivery, "deferred", dedupe=WINDOW)
    keys = {attempt(delivery, "unknown", when=100 * n, dedupe=WINDOW).dedupe_key for n in range(1, 6)}
    assert (delivery.state, delivery.pinned_to, delivery.pinned_until, keys) == ("retrying", "main", at(900), {"n"})

    attempt(delivery, "sent", when=800, dedupe=WINDOW)

    assert (delivery.state, delivery.recipients[0].doubts) == ("sent", {})


@pytest.mark.parametrize(("if_unsure", "state"), [(None, "held"), ("hold", "held"), ("resend", "retrying")])
def test_when_the_window_passes_if_unsure_decides(if_unsure, state):
    attempt(waiting := new_delivery(if_unsure=if_unsure), "unknown", dedupe=WINDOW)
    assert not transitions.apply_deadlines(waiting, {}, at(899))
    assert transitions.apply_deadlines(waiting, {}, at(900))

    attempt(late := new_delivery(if_unsure=if_unsure), "deferred", dedupe=WINDOW)
    attempt(late, "unknown", when=900, dedupe=WINDOW)

    assert [(one.state, one.pinned_to) for one in (waiting, late)] == [(state, "")] * 2


def test_a_pinned_retry_repeats_its_envelope_and_the_others_go_afterwards():
    delivery = new_delivery("abc")
    attempt(delivery, "deferred", SPLIT_ENVELOPE, SPLIT_ENVELOPE, dedupe=WINDOW)
    in_doubt = attempt(delivery, "unknown", dedupe=WINDOW)
    assert not transitions.apply_deadlines(delivery, {"b": "complained"}, START)

    repeated = attempt(delivery, "sent", dedupe=WINDOW)

    assert (repeated, in_doubt.addresses) == (in_doubt, ["b", "c"])
    assert (delivery.pinned_to, delivery.envelope().addresses) == ("", ["a"])
    assert delivery.envelope().dedupe_key not in ("n", in_doubt.dedupe_key)


def test_an_attempt_that_can_no_longer_be_repeated_whole_is_not_covered():
    attempt(delivery := new_delivery("ab"), "unknown", dedupe=WINDOW)
    attempt(delivery, "refused", SPLIT_ENVELOPE, dedupe=WINDOW)
    assert states(delivery) == ["held", "failed", "pending"]

    delivery.recipients[0].state = RecipientState.DELIVERED
    assert actions.replay_risk(delivery, START)[0] is Risk.MAY_DUPLICATE


def test_a_provider_that_saw_another_payload_needs_a_person():
    attempt(delivery := new_delivery(if_unsure="resend"), "unknown", hint=Hint.MANUAL_REVIEW, dedupe=WINDOW)
    assert (delivery.state, actions.replay_risk(delivery, START)[0]) == ("held", Risk.MAY_DUPLICATE)


def test_doubt_outlives_a_refusal_a_cancel_and_a_send_elsewhere():
    attempt(refused := new_delivery(), "unknown", dedupe=WINDOW)
    attempt(refused, "refused", dedupe=WINDOW)
    attempt(cancelled := new_delivery(), "unknown")
    actions.cancel(cancelled, "operator")
    attempt(elsewhere := new_delivery(), "unknown")
    attempt(elsewhere, "sent", provider="backup", dedupe=WINDOW)

    assert [one.state for one in (refused, cancelled, elsewhere)] == ["failed", "cancelled", "sent"]
    assert actions.replay_risk(refused, at(899)) == (Risk.COVERED, at(900))
    assert actions.replay_risk(refused, at(900))[0] is Risk.MAY_DUPLICATE
    assert actions.replay_risk(cancelled, START)[0] is Risk.MAY_DUPLICATE
    assert list(elsewhere.recipients[0].doubts) == ["main"]


@pytest.mark.parametrize("dedupe", [None, WINDOW])
def test_only_a_lapse_while_alone_holds_a_row(dedupe):
    delivery, seen = new_delivery(), []
    for _ in range(2):
        attempt(delivery, "unknown", dedupe=dedupe)
    for _ in range(3):
        expire_lease(delivery, dedupe=dedupe)
        seen.append((delivery.state, delivery.isolated))
    assert seen == [("retrying", False), ("retrying", True), ("held", True)]


def test_expiry_closes_only_the_recipients_still_pending():
    attempt(delivery := new_delivery("ab", expires_at=at(60)), "sent", "deferred")
    assert not transitions.apply_deadlines(delivery, {}, at(59))
    assert transitions.apply_deadlines(delivery, {}, at(60))
    assert states(delivery) == ["expired", "sent", "expired"]


class World:
    """Providers that do what the verdicts say, and count each recipient's copies."""

    def __init__(self, addresses):
        self.copies, self.unknowns = dict.fromkeys(addresses, 0), dict.fromkeys(addresses, 0)
        self.keys_seen, self.log = {}, []

    def send(self, delivery, when, dedupe, at_rcpt, at_dot):
        envelope = delivery.envelope()
        results = [at_rcpt[address] or at_dot.removesuffix(" but kept") for address in envelope.addresses]
        taken = [address for address in envelope.addresses if not at_rcpt[address]]
        if dedupe and taken != envelope.addresses:
            results, taken = [at_rcpt[address] or SPLIT_ENVELOPE for address in envelope.addresses], []
        self.log.append((when, envelope, results, at_dot))
        repeat = dedupe and when - self.keys_seen.get(envelope.dedupe_key, -WINDOW) < WINDOW
        if taken and at_dot in ("sent", "unknown but kept") and not repeat:
            self.keys_seen[envelope.dedupe_key] = when
            for address in taken:
                self.copies[address] += 1
        for address in taken:
            self.unknowns[address] += at_dot.startswith("unknown")
        attempt(delivery, *results, when=when, dedupe=dedupe)


def live_through_a_history(chance, dedupe, if_unsure, replay_at_most):
    delivery, world, when = new_delivery("abc", if_unsure=if_unsure), World("abc"), 0
    for _ in range(8):
        when += chance.choice([1, 1, 1, 460, 950])
        if delivery.state in IN_OUTBOX:
            transitions.apply_deadlines(delivery, {}, at(when))
        if delivery.state not in {*IN_OUTBOX, "sent"}:
            risk, _ = actions.replay_risk(delivery, at(when))
            if risk is not Risk.MAY_DUPLICATE or replay_at_most is Risk.MAY_DUPLICATE:
                actions.replay(delivery, at(when), at(when))
        if delivery.state in IN_OUTBOX:
            at_rcpt = {address: chance.choice([None] * 4 + ["deferred", "refused"]) for address in "abc"}
            at_dot = chance.choice(["sent", "unknown", "unknown but kept", "deferred", "refused", "unavailable"])
            world.send(delivery, when, dedupe, at_rcpt, at_dot)
        yield delivery, world


@pytest.mark.parametrize("replay_at_most", [Risk.COVERED, Risk.MAY_DUPLICATE])
@pytest.mark.parametrize("if_unsure", [None, "hold", "resend"])
@pytest.mark.parametrize("dedupe", [None, WINDOW])
def test_the_promise_holds_at_every_step_of_any_history(dedupe, if_unsure, replay_at_most):
    never_twice = replay_at_most is Risk.COVERED and (if_unsure == "hold" or (dedupe and if_unsure is None))
    for seed in range(1500):
        for delivery, world in live_through_a_history(random.Random(seed), dedupe, if_unsure, replay_at_most):
            for recipient in delivery.recipients:
                copies = world.copies[recipient.address]
                assert copies <= (1 if never_twice else 1 + world.unknowns[recipient.address]), world.log
                if recipient.state == "sent":
                    assert copies >= 1, world.log
                elif not recipient.doubts:
                    assert copies == 0, world.log
