"""The checker, on made-up histories. Each bad one differs from a good one in a single way."""

from dataclasses import replace

import pytest

from tests.drill.checker import figures, violations
from tests.drill.history import Change, Copy, History, Message, Operation

ADA, BOB = "ada@example.org", "bob@example.org"
OPERATION = Operation("key", [ADA, BOB], receipts={("m", "n")}, first_result="confirmed")
MESSAGE = Message("m", "n", "key", "sent", {ADA: "sent", BOB: "sent"})
ONCE = [Copy(ADA, "n"), Copy(BOB, "n")]
TWICE = [*ONCE, Copy(BOB, "n")]


def history(operation=(), message=(), **fields):
    usual = {"operations": [replace(OPERATION, **dict(operation))], "messages": [replace(MESSAGE, **dict(message))]}
    return History(**usual | {"copies": ONCE} | fields)


def without_bob(state, bob, **fields):
    return history(message={"state": state, "recipients": {ADA: "sent", BOB: bob}}, copies=ONCE[:1], **fields)


def in_doubt(**fields):
    return history(message={"unknowns": {BOB: 1}}, **{"copies": TWICE} | fields)


GOOD = {
    "sent once": history(),
    "a second copy after an unknown attempt": in_doubt(),
    "refused and shown as failed": without_bob("partial", "failed", refused={BOB}),
    "expired while in doubt": history(
        message={"state": "expired", "recipients": {ADA: "sent", BOB: "expired"}, "unknowns": {BOB: 1}}
    ),
    "held": without_bob("held", "pending"),
    "never committed and never confirmed": history({"receipts": set()}, messages=[], copies=[]),
    "a late word ends a hold": history(changes=[Change("m", None, "held", "sent")]),
}

BAD = {
    "two messages for a key": ("one_message_per_key", history(messages=[MESSAGE, replace(MESSAGE, id="other")])),
    "a message that nobody sent": ("one_message_per_key", history(operations=[])),
    "two different receipts": ("receipts_name_their_message", history({"receipts": {("m", "n"), ("other", "n")}})),
    "a receipt with another ID": ("receipts_name_their_message", history({"receipts": {("m", "other")}})),
    "confirmed and gone": ("receipts_name_their_message", history(messages=[], copies=[])),
    "a committed row gone": (
        "committed_rows_become_messages",
        history({"receipts": set(), "committed": True}, messages=[], copies=[]),
    ),
    "shown as sent with no copy": ("nothing_is_lost", without_bob("sent", "sent")),
    "lost though never confirmed": ("nothing_is_lost", history({"receipts": set()}, copies=[])),
    "failed though never refused": ("a_healthy_provider_is_used", without_bob("partial", "failed")),
    "expired beside a healthy backup": ("a_healthy_provider_is_used", without_bob("expired", "expired")),
    "a failure hidden under sent": ("nothing_is_lost", without_bob("sent", "failed", refused={BOB})),
    "pending and not held": ("nothing_is_lost", without_bob("partial", "pending")),
    "a recipient dropped": ("nothing_is_lost", history(message={"recipients": {ADA: "sent"}}, copies=ONCE[:1])),
    "stuck": ("nothing_is_lost", history(message={"state": "sending"})),
    "a second copy with no doubt": ("copies_are_bounded", history(copies=TWICE)),
    "a second copy on another's doubt": ("copies_are_bounded", history(message={"unknowns": {ADA: 1}}, copies=TWICE)),
    "a third copy on one doubt": ("copies_are_bounded", in_doubt(copies=[*TWICE, Copy(BOB, "n")])),
    "a second copy despite dedupe": ("copies_are_bounded", in_doubt(deduping=True)),
    "a second copy despite hold": ("copies_are_bounded", in_doubt(operation={"if_unsure": "hold"})),
    "a copy under another ID": ("copies_carry_their_id", history(copies=[Copy(ADA, "n"), Copy(BOB, "other")])),
    "a copy to a stranger": ("copies_carry_their_id", history(copies=[*ONCE, Copy("eve@example.org", None)])),
    "a message unsent": ("sent_is_final", history(changes=[Change("m", None, "sent", "retrying")])),
    "a recipient unsent": ("sent_is_final", history(changes=[Change("m", BOB, "sent", "pending")])),
    "a sent outcome deleted": ("sent_is_final", history(changes=[Change("m", None, "sent", None)])),
    "a hold ended by itself": ("held_waits_for_a_person", history(changes=[Change("m", None, "held", "retrying")])),
    "a process died": ("processes_stay_up", history(deaths=["worker-2.log ended with status 1"])),
    "a fault missed": ("every_fault_fired", history(unfired=["kill_api"])),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_history_passes(name):
    assert violations(GOOD[name]) == {}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_history_breaks_just_its_own_invariant(name):
    invariant, bad = BAD[name]
    assert list(violations(bad)) == [invariant]


def test_confirming_nothing_is_correct_and_shows_in_the_figures():
    useless = history({"receipts": set(), "first_result": "unconfirmed"}, messages=[], copies=[])
    assert violations(useless) == {}
    assert (figures(useless)["confirmed_by_first_call"], figures(useless)["unresolved"]) == (0, 1)
