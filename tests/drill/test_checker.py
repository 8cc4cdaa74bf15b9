"""The checker, on made-up histories. Each bad one differs from a good one in a single way."""

import pytest
from msgspec.structs import replace

from tests.drill.checker import Verdict
from tests.drill.history import ROUTED, Action, Change, Copy, History, Message, Operation, Refusal, Sample, Webhook
from tests.drill.journal import OPERATIONS_A_FILE, Journal

ADA, BOB = "ada@example.org", "bob@example.org"
OPERATION = Operation("key", [ADA, BOB], receipts={("m", "n")}, first_result="confirmed", confirmed_at=100)
MESSAGE = Message("m", "n", "key", "sent", {ADA: "sent", BOB: "sent"})
ONCE = [Copy(ADA, "n", 101), Copy(BOB, "n", 101)]
TWICE = [*ONCE, Copy(BOB, "n", 102)]
LATE = [Copy(ADA, "n", 130), Copy(BOB, "n", 130)]
TOLD = [Webhook(ADA, "sent", "m", 200), Webhook(BOB, "sent", "m", 200)]
NOTHING = {"messages": [], "copies": [], "webhooks": []}
UNCONFIRMED = {"receipts": set(), "first_result": "unconfirmed", "confirmed_at": None}
CANCEL, REPLAY = Action("key", "cancel", 102, 103), Action("key", "replay", 104, 105)
UNHELD, UNCANCELLED = Change("key", None, "held", "queued", 104.5), Change("key", None, "cancelled", "queued", 104.5)


def judge(*histories):
    verdict = Verdict()
    for one in histories:
        verdict.add(one)
    return verdict


def history(operation=(), message=(), **fields):
    usual = {"operations": [replace(OPERATION, **dict(operation))], "messages": [replace(MESSAGE, **dict(message))]}
    return History(**usual | {"copies": ONCE, "webhooks": TOLD} | fields)


def without_bob(state, bob, operation=(), unknowns=0, **fields):
    """Only Ada has a copy. Bob's outcome was reached, and told, as it should be."""
    outcome = state if bob == "pending" else bob
    message = {"state": state, "recipients": {ADA: "sent", BOB: bob}, "unknowns": {BOB: 1} if unknowns else {}}
    told = [Webhook(BOB, outcome, "m", 200)] * (outcome in ("failed", "held", "expired"))
    usual = {"copies": ONCE[:1], "webhooks": TOLD[:1] + told, "changes": [Change("key", None, None, state, 102)]}
    return history(operation, message, **usual | fields)


def in_doubt(**fields):
    return history(message={"unknowns": {BOB: 1}}, **{"copies": TWICE} | fields)


def expiring(times, samples):
    return history(changes=[Change("other", None, None, "expired", at) for at in times], samples=samples)


EXPIRES, HOLD = {"expires_in": 10}, {"if_unsure": "hold"}

GOOD = {
    "sent once": history(),
    "a second copy after an unknown attempt": in_doubt(),
    "refused and shown as failed": without_bob("partial", "failed", refusals=[Refusal(BOB)]),
    "expired in an outage": without_bob("expired", "expired", EXPIRES),
    "expired while in doubt": without_bob("expired", "expired", EXPIRES, unknowns=1, always_sending=True),
    "held": without_bob("held", "pending"),
    "never committed and never confirmed": history(UNCONFIRMED, **NOTHING),
    "a late word ends a hold": history(changes=[Change("key", None, "held", "sent")]),
    "cancelled": without_bob("cancelled", "cancelled", actions=[CANCEL]),
    "cancelled while in doubt": without_bob(
        "cancelled", "cancelled", unknowns=1, actions=[CANCEL], copies=[ONCE[0], LATE[1]]
    ),
    "a cancel that was not confirmed": history(actions=[replace(CANCEL, confirmed_at=None)], copies=LATE),
    "cancelled and then replayed": history(actions=[CANCEL, REPLAY], changes=[UNCANCELLED], copies=LATE),
    "a second copy that an operator allowed": in_doubt(
        operation=HOLD, actions=[replace(REPLAY, allow_duplicates=True)], changes=[UNHELD]
    ),
    "told twice": history(webhooks=TOLD * 2),
    "not told of what it did not ask for": history({"account": "bulk"}, webhooks=[]),
    "ok within the grace, and once the mail has gone": history(copies=LATE, samples=[Sample(111, []), Sample(131, [])]),
    "ok while mail waits for its time": history({"send_at": 129}, copies=LATE, samples=[Sample(120, [])]),
    "not ok while mail is stuck": history(copies=LATE, samples=[Sample(120, ["held", "delay"])]),
    "ok after a few have expired": expiring([110] * 19 + [113], [Sample(112, [])]),
    "ok once mail has stopped expiring": expiring([110] * 30, [Sample(112, [])]),
}

BAD = {
    "two messages for a key": ("one_message_per_key", history(messages=[replace(MESSAGE, id="other"), MESSAGE])),
    "a message that nobody sent": ("one_message_per_key", history(operations=[])),
    "two different receipts": ("receipts_name_their_message", history({"receipts": {("m", "n"), ("other", "n")}})),
    "a receipt with another ID": ("receipts_name_their_message", history({"receipts": {("m", "other")}})),
    "confirmed and gone": ("receipts_name_their_message", history(**NOTHING)),
    "a committed row gone": ("committed_rows_become_messages", history({"receipts": set(), "way": "table"}, **NOTHING)),
    "shown as sent with no copy": ("nothing_is_lost", without_bob("sent", "sent", {"account": "bulk"})),
    "lost though never confirmed": (
        "nothing_is_lost",
        history(UNCONFIRMED | {"account": "bulk"}, copies=[], webhooks=[]),
    ),
    "failed though never refused": ("a_healthy_provider_is_used", without_bob("partial", "failed")),
    "expired beside a healthy backup": (
        "a_healthy_provider_is_used",
        without_bob("expired", "expired", EXPIRES, always_sending=True),
    ),
    "expired without an expiry": ("nothing_is_lost", without_bob("expired", "expired")),
    "cancelled by nobody": ("nothing_is_lost", without_bob("cancelled", "cancelled")),
    "a failure hidden under sent": ("nothing_is_lost", without_bob("sent", "failed", refusals=[Refusal(BOB)])),
    "pending and not held": ("nothing_is_lost", without_bob("partial", "pending")),
    "a recipient dropped": (
        "nothing_is_lost",
        history(message={"recipients": {ADA: "sent"}}, copies=ONCE[:1], webhooks=TOLD[:1]),
    ),
    "stuck": ("nothing_is_lost", history(message={"state": "sending"})),
    "a second copy with no doubt": ("copies_are_bounded", history(copies=TWICE)),
    "a copy that is denied": ("copies_are_bounded", without_bob("expired", "expired", EXPIRES, copies=ONCE)),
    "a second copy on another's doubt": ("copies_are_bounded", history(message={"unknowns": {ADA: 1}}, copies=TWICE)),
    "a third copy on one doubt": ("copies_are_bounded", in_doubt(copies=[*TWICE, Copy(BOB, "n")])),
    "a second copy despite dedupe": ("copies_are_bounded", in_doubt(deduping=True)),
    "a second copy despite hold": ("copies_are_bounded", in_doubt(operation=HOLD)),
    "a second copy by a safe replay": (
        "copies_are_bounded",
        in_doubt(operation=HOLD, actions=[REPLAY], changes=[UNHELD]),
    ),
    "a copy under another ID": ("copies_carry_their_id", history(copies=[Copy(ADA, "n"), Copy(BOB, "other")])),
    "a copy to a stranger": ("copies_carry_their_id", history(copies=[*ONCE, Copy("eve@example.org", None)])),
    "a copy off its route": (
        "mail_keeps_to_its_route",
        history({"stream": ROUTED}, copies=[ONCE[0], replace(ONCE[1], provider="backup")]),
    ),
    "a message unsent": ("sent_is_final", history(changes=[Change("key", None, "sent", "retrying")])),
    "a recipient unsent": ("sent_is_final", history(changes=[Change("key", BOB, "sent", "pending")])),
    "a sent outcome deleted": ("sent_is_final", history(changes=[Change("key", None, "sent", None)])),
    "a hold ended by itself": ("held_waits_for_a_person", history(changes=[UNHELD])),
    "two holds ended by one replay": ("held_waits_for_a_person", history(changes=[UNHELD] * 2, actions=[REPLAY])),
    "sent despite a cancel": ("a_cancel_sends_nothing", history(actions=[CANCEL], copies=LATE)),
    "a cancel of mail that had gone": ("a_cancel_sends_nothing", history(actions=[CANCEL])),
    "a copy after a cancel": (
        "a_cancel_sends_nothing",
        without_bob("cancelled", "cancelled", actions=[CANCEL], copies=LATE[:1]),
    ),
    "a replay lost": ("a_replay_is_not_forgotten", without_bob("cancelled", "cancelled", actions=[CANCEL, REPLAY])),
    "a send never told": ("every_outcome_is_told", history(webhooks=TOLD[:1])),
    "a hold never told": ("every_outcome_is_told", without_bob("held", "pending", webhooks=TOLD[:1])),
    "told of a send before it": ("no_webhook_is_invented", history(webhooks=[*TOLD, replace(TOLD[0], at=100)])),
    "told of a failure": ("no_webhook_is_invented", history(webhooks=[*TOLD, replace(TOLD[0], type="failed")])),
    "told of a hold": ("no_webhook_is_invented", history(webhooks=[*TOLD, replace(TOLD[0], type="held")])),
    "told of another message": ("no_webhook_is_invented", history(webhooks=[*TOLD, replace(TOLD[0], message_id="x")])),
    "badly signed": ("no_webhook_is_invented", history(webhooks=[*TOLD, replace(TOLD[0], well_signed=False)])),
    "a trace dropped": ("webhooks_carry_their_trace", history({"trace_id": "t"})),
    "mail left behind": (
        "no_mail_is_left_behind",
        history(copies=[replace(copy, at=240) for copy in ONCE], webhooks=[replace(told, at=250) for told in TOLD]),
    ),
    "ok while mail is stuck": ("status_is_not_ok_in_trouble", history(copies=LATE, samples=[Sample(113, [])])),
    "only an unrelated warning": ("status_is_not_ok_in_trouble", history(copies=LATE, samples=[Sample(113, ["held"])])),
    "ok while mail expires": ("status_is_not_ok_in_trouble", expiring([110] * 20 + [113], [Sample(112, [])])),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_history_passes(name):
    assert judge(GOOD[name]).violations == {}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_history_breaks_just_its_own_invariant(name):
    invariant, bad = BAD[name]
    assert list(judge(bad).violations) == [invariant]


def test_every_violation_is_counted():
    verdict = judge(history(copies=TWICE), history(webhooks=[]), history(copies=TWICE))
    assert verdict.violation_counts == {"copies_are_bounded": 2, "every_outcome_is_told": 2}


@pytest.mark.parametrize(("limit", "counted", "holds"), [(2, 2, True), (1, 2, False), (5, 3, False), (5, 1, False)])
def test_a_quota_counts_each_message_once_and_is_never_passed(limit, counted, holds):
    verdict = judge(history({"stream": "orders"}), history({"stream": "orders"}))
    verdict.check_quotas({"orders": limit}, {"orders": counted})
    assert list(verdict.violations) == ([] if holds else ["quotas_are_exact"])


def test_confirming_nothing_is_correct_and_shows_in_the_figures():
    verdict = judge(history(UNCONFIRMED, **NOTHING))
    assert verdict.violations == {}
    assert verdict.figures["in the end"] == {"unresolved": 1}


def test_the_journal_files_each_record_with_its_operation(tmp_path):
    first, far = (Operation(f"drill-mail-key-m{n}.", [f"grey.m{n}.0@example.org"]) for n in (1, OPERATIONS_A_FILE))
    confirmed, copy, stranger = replace(far, confirmed_at=1), Copy(far.recipients[0], "n"), Copy(ADA, None)
    journal = Journal(tmp_path)
    for record in (far, copy, first, stranger, confirmed):
        journal.record(record)
    journal.close()

    assert list(journal.histories()) == [
        History(operations=[first], copies=[stranger]),
        History(operations=[confirmed], copies=[copy]),
    ]
