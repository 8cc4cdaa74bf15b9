"""The rules that move a delivery, with no database."""

import pytest

from outboxd.delivery import actions, transitions
from outboxd.delivery.actions import Risk
from outboxd.delivery.model import RecipientState
from outboxd.delivery.results import SPLIT_ENVELOPE, Blame, Hint
from tests.domain.deliveries import POLICY, START, WINDOW, at, attempt, expire_lease, new_delivery, states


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
    attempt(delivery, "unavailable", when=10 * day, blame=Blame.CONNECTION)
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
    assert not transitions.apply_deadlines(waiting, {}, POLICY, at(899))
    assert transitions.apply_deadlines(waiting, {}, POLICY, at(900))

    attempt(late := new_delivery(if_unsure=if_unsure), "deferred", dedupe=WINDOW)
    attempt(late, "unknown", when=900, dedupe=WINDOW)

    assert [(one.state, one.pinned_to) for one in (waiting, late)] == [(state, "")] * 2


def test_a_pinned_retry_repeats_its_envelope_and_the_others_go_afterwards():
    delivery = new_delivery("abc")
    attempt(delivery, "deferred", SPLIT_ENVELOPE, SPLIT_ENVELOPE, dedupe=WINDOW)
    in_doubt = attempt(delivery, "unknown", dedupe=WINDOW)
    assert not transitions.apply_deadlines(delivery, {"b": "complained"}, POLICY, START)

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


@pytest.mark.parametrize("successor", [{"identity": "other", "dedupe": WINDOW}, {"identity": "first"}])
def test_only_the_service_that_deduped_clears_a_doubt(successor):
    attempt(delivery := new_delivery(), "unknown", dedupe=WINDOW, identity="first")
    attempt(delivery, "sent", **successor)
    assert list(delivery.recipients[0].doubts) == ["main"]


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
    assert not transitions.apply_deadlines(delivery, {}, POLICY, at(59))
    assert transitions.apply_deadlines(delivery, {}, POLICY, at(60))
    assert states(delivery) == ["expired", "sent", "expired"]
