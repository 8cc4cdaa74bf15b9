"""The rules that move a delivery, with no database."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outboxd import interventions, settling
from outboxd.backoff import Backoff
from outboxd.delivery import IN_OUTBOX, Delivery, Lease, Priority, Recipient, RecipientState
from outboxd.interventions import Risk
from outboxd.results import Hint, Result, Verdict
from outboxd.settling import Report, RetryPolicy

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
    verdicts = [Verdict(Result(result), result, result, hint) for result in results]
    settling.settle(delivery, Report(claim(delivery, when, **lease), envelope, verdicts), POLICY, at(when))
    return envelope


def lapse(delivery, when=0, **lease):
    claim(delivery, when, **lease)
    settling.lapse(delivery, POLICY, at(when))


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
    assert interventions.replay_risk(delivery, START) == (Risk.MAY_DUPLICATE, None)


def test_hold_means_no_second_try():
    attempt(lost := new_delivery(if_unsure="hold"), "unknown")
    lapse(lapsed := new_delivery(if_unsure="hold"))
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
    assert not settling.review(waiting, {}, at(899))
    assert settling.review(waiting, {}, at(900))

    attempt(late := new_delivery(if_unsure=if_unsure), "deferred", dedupe=WINDOW)
    attempt(late, "unknown", when=900, dedupe=WINDOW)

    assert [(one.state, one.pinned_to) for one in (waiting, late)] == [(state, "")] * 2


def test_a_pinned_retry_repeats_its_envelope_and_the_others_go_afterwards():
    delivery = new_delivery("abc")
    attempt(delivery, "deferred", "unknown", "unknown", dedupe=WINDOW)
    assert not settling.review(delivery, {"b": "complained"}, START)

    pinned = attempt(delivery, "sent", dedupe=WINDOW)

    assert (pinned.addresses, pinned.dedupe_key) == (["b", "c"], "n")
    assert (delivery.pinned_to, delivery.envelope().addresses) == ("", ["a"])
    assert delivery.envelope().dedupe_key != "n"


def test_a_key_spent_on_some_recipients_no_longer_covers_the_others():
    attempt(delivery := new_delivery("ab"), "unknown", dedupe=WINDOW)
    attempt(delivery, "sent", "deferred", dedupe=WINDOW)
    assert states(delivery) == ["held", "sent", "pending"]
    assert interventions.replay_risk(delivery, START)[0] is Risk.MAY_DUPLICATE


def test_a_provider_that_saw_another_payload_needs_a_person():
    attempt(delivery := new_delivery(if_unsure="resend"), "unknown", hint=Hint.NEEDS_A_PERSON, dedupe=WINDOW)
    assert (delivery.state, interventions.replay_risk(delivery, START)[0]) == ("held", Risk.MAY_DUPLICATE)


def test_doubt_outlives_a_refusal_a_cancel_and_a_send_elsewhere():
    attempt(refused := new_delivery(), "unknown", dedupe=WINDOW)
    attempt(refused, "refused", dedupe=WINDOW)
    attempt(cancelled := new_delivery(), "unknown")
    interventions.cancel(cancelled, "operator")
    attempt(elsewhere := new_delivery(), "unknown")
    attempt(elsewhere, "sent", provider="backup", dedupe=WINDOW)

    assert [one.state for one in (refused, cancelled, elsewhere)] == ["failed", "cancelled", "sent"]
    assert interventions.replay_risk(refused, at(899)) == (Risk.COVERED, at(900))
    assert interventions.replay_risk(refused, at(900))[0] is Risk.MAY_DUPLICATE
    assert interventions.replay_risk(cancelled, START)[0] is Risk.MAY_DUPLICATE
    assert list(elsewhere.recipients[0].doubts) == ["main"]


@pytest.mark.parametrize("dedupe", [None, WINDOW])
def test_only_a_lapse_while_alone_holds_a_row(dedupe):
    delivery, seen = new_delivery(), []
    for _ in range(2):
        attempt(delivery, "unknown", dedupe=dedupe)
    for _ in range(3):
        lapse(delivery, dedupe=dedupe)
        seen.append((delivery.state, delivery.solo))
    assert seen == [("retrying", False), ("retrying", True), ("held", True)]


def test_expiry_closes_only_the_recipients_still_pending():
    attempt(delivery := new_delivery("ab", expires_at=at(60)), "sent", "deferred")
    assert not settling.review(delivery, {}, at(59))
    assert settling.review(delivery, {}, at(60))
    assert states(delivery) == ["expired", "sent", "expired"]


class World:
    """Providers that do what the verdicts say, and count each recipient's copies."""

    def __init__(self, addresses):
        self.copies, self.unknowns = dict.fromkeys(addresses, 0), dict.fromkeys(addresses, 0)
        self.keys_seen = {}

    def send(self, delivery, when, dedupe, at_rcpt, at_dot):
        envelope = delivery.envelope()
        results = [at_rcpt[address] or at_dot.removesuffix(" but kept") for address in envelope.addresses]
        taken = [address for address in envelope.addresses if not at_rcpt[address]]
        repeat = dedupe and when - self.keys_seen.get(envelope.dedupe_key, -WINDOW) < WINDOW
        if taken and at_dot in ("sent", "unknown but kept") and not repeat:
            self.keys_seen[envelope.dedupe_key] = when
            for address in taken:
                self.copies[address] += 1
        for address in taken:
            self.unknowns[address] += at_dot.startswith("unknown")
        attempt(delivery, *results, when=when, dedupe=dedupe)


STEPS = st.lists(
    st.tuples(
        st.sampled_from([1, 400, 950]),
        st.fixed_dictionaries({address: st.sampled_from([None, None, "deferred", "refused"]) for address in "abc"}),
        st.sampled_from(["sent", "unknown", "unknown but kept", "deferred", "refused", "unavailable"]),
    ),
    max_size=8,
)


@given(STEPS, st.sampled_from([None, WINDOW]), st.sampled_from([None, "hold", "resend"]), st.booleans())
@settings(max_examples=1500)
def test_the_promise_holds_for_any_history(steps, dedupe, if_unsure, replaying):
    delivery, world, when = new_delivery("abc", if_unsure=if_unsure), World("abc"), 0
    for pause, at_rcpt, at_dot in steps:
        when += pause
        if delivery.state in IN_OUTBOX:
            settling.review(delivery, {}, at(when))
        safe = interventions.replay_risk(delivery, at(when))[0] is not Risk.MAY_DUPLICATE
        if replaying and safe and delivery.state not in IN_OUTBOX and delivery.state != "sent":
            interventions.replay(delivery, at(when))
        if delivery.state in IN_OUTBOX:
            world.send(delivery, when, dedupe, at_rcpt, at_dot)

    for recipient in delivery.recipients:
        copies = world.copies[recipient.address]
        assert copies <= 1 + world.unknowns[recipient.address]
        if if_unsure == "hold" or (dedupe and if_unsure is None):
            assert copies <= 1
        if recipient.state == "sent":
            assert copies >= 1
        elif not recipient.doubts:
            assert copies == 0
