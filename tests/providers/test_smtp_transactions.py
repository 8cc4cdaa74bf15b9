"""Mail transactions, pipelined and in lock-step."""

import asyncio
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outboxd.delivery.results import CauseCode
from outboxd.mail.composer import compose
from outboxd.mail.content import Mailbox
from outboxd_worker.providers.smtp.transaction import SmtpTransaction
from tests.providers.mails import Mail, MailSource, attachment, send
from tests.support.relay import DROP, Delay, Hold, Relay, Store
from tests.support.waiting import eventually

ANN, BOB, CAT = "ann@example.org", "bob@example.org", "cat@example.org"
NO_SUCH_USER = "550 5.1.1 No such user"


def timeout_for(fault):
    """Short only if the test must wait it out, because it also limits the replies that do come."""
    return 1 if isinstance(fault, Hold) else 60


@pytest.fixture
async def link(relay, connect):
    return connect(relay.settings())


async def test_the_relay_gets_the_composed_bytes_whatever_dots_they_hold(relay, link):
    mails = [Mail(text=".\n..\n.hidden\nQUIT\n."), Mail(text=".\n" * 300_000)]
    assert await send(link, *mails) == ["sent", "sent"]
    assert [copy.raw for copy in relay.copies] == [compose(mail.content, mail.notification_id) for mail in mails]


@given(st.lists(st.text(".a", max_size=3)), st.integers(1, 7))
def test_dots_are_doubled_alike_wherever_the_body_is_cut(lines, size):
    letter = SmtpTransaction(Mail(), "".join(f"{line}\r\n" for line in lines).encode())
    pieces = [letter.stuffed(start, start + size) for start in range(0, len(letter.body), size)]
    assert b"".join(pieces).decode() == "".join(f"{'.' * line.startswith('.')}{line}\r\n" for line in lines)


async def test_the_next_envelope_goes_out_with_the_body_only_where_pipelining_is_offered(relay, link):
    relay.answer("dot", hold := Hold())
    feed = MailSource(Mail(), Mail(), Mail())
    task = asyncio.create_task(link.deliver(feed))
    await eventually(hold.reached.is_set)
    assert len(feed.waiting) == (1 if relay.pipelining else 2)
    hold.release()
    await task
    assert (len(relay.copies), relay.connections) == (3, 1)


async def test_each_recipient_gets_a_verdict_of_its_own(relay, link):
    relay.answer("rcpt", NO_SUCH_USER, to=BOB)
    relay.answer("rcpt", "552 5.5.3 Too many recipients", to=CAT)
    mail = Mail(ANN, BOB, CAT)
    assert await send(link, mail) == ["sent refused deferred"]
    assert mail.outcomes[1].cause_code is CauseCode.NO_SUCH_MAILBOX
    assert relay.copies[0].recipients == [ANN]


async def test_a_refused_recipient_is_not_in_doubt_when_the_answer_is_lost(relay, link):
    relay.answer("rcpt", NO_SUCH_USER, to=BOB)
    relay.answer("dot", DROP)
    assert await send(link, Mail(ANN, BOB)) == ["unknown refused"]


@pytest.mark.parametrize("stage", ["mail", "rcpt", "data", "dot"])
@pytest.mark.parametrize(("reply", "result"), [("451 4.3.0 Later", "deferred"), ("550 5.7.1 Never", "refused")])
async def test_a_refusal_at_any_stage_ends_that_mail_alone_and_keeps_the_connection(relay, link, stage, reply, result):
    relay.script = lambda step: reply if (step.stage, step.sender) == (stage, "bad@example.com") else None
    bad = Mail(ANN, BOB, sender=Mailbox("bad@example.com"))
    assert await send(link, Mail(), bad, Mail()) == ["sent", f"{result} {result}", "sent"]
    assert bad.outcome.reply == reply
    assert (len(relay.copies), relay.connections) == (2, 1)


async def test_no_body_is_sent_when_data_is_accepted_for_nobody(relay, link):
    relay.answer("rcpt", NO_SUCH_USER, to=BOB)
    relay.answer("data", "354 Go on")
    assert await send(link, Mail(), Mail(BOB), Mail()) == ["sent", "refused", "sent"]
    assert [copy.recipients for copy in relay.copies] == [[ANN], [ANN]]


@pytest.mark.parametrize("stage", ["mail", "rcpt", "data"])
@pytest.mark.parametrize("fault", [DROP, Hold(), "what?", b"\r\n"], ids=["lost", "silent", "garbled", "empty"])
async def test_a_fresh_connection_that_fails_before_the_dot_defers(relay, connect, stage, fault):
    relay.answer(stage, fault, times=1)
    assert await send(connect(relay.settings(timeout_seconds=timeout_for(fault))), Mail(), Mail()) == [
        "deferred",
        "sent",
    ]
    assert len(relay.copies) == 1


@pytest.mark.parametrize("fault", [DROP, Hold(), "421 4.7.0 Enough for one session", "451 4.4.2 Timeout", "530 Log in"])
async def test_a_stale_connection_is_replaced_silently(relay, connect, fault):
    link = connect(relay.settings(timeout_seconds=timeout_for(fault)))
    await send(link, Mail())
    relay.answer("mail", fault, times=1)
    assert await send(link, Mail(), Mail()) == ["sent", "sent"]
    assert (len(relay.copies), relay.connections) == (3, 2)


async def test_a_mail_that_kills_every_connection_gets_one_fresh_one(relay, link):
    relay.answer("rcpt", DROP, to=BOB)
    assert await send(link, Mail(), Mail(BOB), Mail()) == ["sent", "deferred", "sent"]
    assert relay.connections == 3


async def test_a_421_on_a_fresh_connection_is_unavailable(relay, link):
    relay.answer("mail", "421 4.3.2 Shutting down")
    assert await send(link, Mail()) == ["unavailable"]


async def test_a_relay_that_tires_of_one_mails_bad_recipients_is_not_unavailable(relay, link):
    relay.answer("rcpt", NO_SUCH_USER, to=ANN)
    relay.answer("rcpt", "421 4.7.0 Error: too many errors", to=BOB)
    assert await send(link, Mail(ANN, BOB, CAT), Mail(CAT)) == ["refused deferred deferred", "sent"]


async def test_an_envelope_behind_a_throttled_mail_is_given_back(relay, link):
    relay.answer("dot", "454 Throttling failure: Daily message quota exceeded.", times=1)
    assert await send(link, Mail(), Mail()) == ["unavailable", "given back" if relay.pipelining else "sent"]


@pytest.mark.parametrize("last_words", [None, "421 4.4.2 Idle for too long"])
async def test_a_relay_may_hang_up_between_mails(relay, link, last_words):
    await send(link, Mail())
    relay.hang_up(last_words)
    assert await send(link, Mail()) == ["sent"]
    assert (len(relay.copies), relay.connections) == (2, 2)


@pytest.mark.parametrize(
    "reply", ["what?", "354 Again", b"\n", b"250 " + b"x" * 10**6, b"250-x\r\n" * 10**5], ids=range(5)
)
async def test_a_garbled_or_endless_answer_to_the_dot_is_unknown(relay, link, reply):
    relay.answer("dot", Store(reply), times=1)
    assert await send(link, Mail(), Mail()) == ["unknown", "sent"]


async def test_the_answer_to_the_dot_is_awaited_longer_than_others(relay, connect):
    relay.answer("dot", Delay(1.3))
    assert await send(connect(relay.settings(timeout_seconds=1)), Mail()) == ["sent"]


async def test_a_reply_may_have_many_lines_and_stray_bytes(relay, link):
    relay.answer("dot", b"550-5.7.1 Not \xff\r\n550-5.7.1 this\r\n550 5.7.1 one\r\n")
    await send(link, mail := Mail())
    assert mail.outcome.reply == "550 5.7.1 Not \ufffd this one"


async def test_a_repeated_plain_250_shares_one_verdict(relay, link):
    relay.answer("dot", "250 Ok")
    await send(link, first := Mail(), second := Mail())
    assert first.outcome is second.outcome


async def test_a_stalled_upload_is_deferred_with_no_second_copy_in_memory(relay, connect):
    relay.answer("body", hold := Hold())
    mail = Mail(attachments=[attachment(15_000_000)])
    task = asyncio.create_task(send(connect(relay.settings(timeout_seconds=0.5)), mail))
    relay.answer("mail", composed := Hold())
    await eventually(composed.reached.is_set)
    tracemalloc.start()
    composed.release()
    outcomes = await task
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcomes == ["deferred"]
    assert peak < 3_000_000
    hold.release()
    await eventually(lambda: not relay.writers)
    assert not relay.copies


async def test_leave_to_send_is_asked_after_the_upload(relay, link):
    relay.answer("body", hold := Hold())
    task = asyncio.create_task(send(link, mail := Mail(attachments=[attachment(15_000_000)])))
    await eventually(hold.reached.is_set)
    mail.allowed = False
    hold.release()
    assert await task == ["given back"]
    await eventually(lambda: not relay.writers)
    assert not relay.copies


async def test_a_refusal_during_the_upload_is_heard(relay, link):
    relay.answer("body", "552 5.3.4 Message too big", times=1)
    assert await send(link, Mail(attachments=[attachment(15_000_000)]), Mail()) == ["refused", "sent"]


async def test_size_is_declared_and_a_mail_over_the_limit_is_refused_without_an_upload(relay, link):
    relay.size = 2000
    assert await send(link, Mail(text="long\n" * 500), Mail(), Mail(text="long\n" * 500)) == [
        "refused",
        "sent",
        "refused",
    ]
    sizes = [command.partition(" SIZE=")[2] for command in relay.commands if command.startswith("MAIL")]
    assert sizes == [str(len(relay.copies[0].raw))]


async def test_smtputf8_is_asked_for_only_when_an_address_needs_it(relay, link):
    assert await send(link, Mail("jürgen@example.org"), Mail(subject="Grüße")) == ["sent", "sent"]
    assert ["SMTPUTF8" in command for command in relay.commands if command.startswith("MAIL")] == [True, False]
    assert relay.copies[0].recipients == ["jürgen@example.org"]


async def test_without_smtputf8_only_what_needs_it_is_refused(relay, link):
    relay.smtputf8 = False
    mails = Mail(ANN, "jürgen@example.org"), Mail(bcc=["jürgen@example.org", BOB, CAT])
    relay.answer("rcpt", NO_SUCH_USER, to=CAT)
    assert await send(link, *mails) == ["refused refused", "refused sent refused"]
    assert mails[1].outcomes[2].reply == NO_SUCH_USER


async def test_an_address_never_becomes_a_command(relay, link):
    assert await send(link, Mail(envelope=[f"{ANN}>\r\nRCPT TO:<{BOB}", CAT])) == ["refused sent"]
    assert relay.copies[0].recipients == [CAT]


async def test_the_providers_headers_are_added(connect):
    with Relay(dedupe_header="Resend-Idempotency-Key") as relay:
        mail = Mail()
        mail.dedupe_key = f"{mail.notification_id}-{'d' * 64}"
        await send(connect(relay.settings(headers={"X-PM-KeepID": "true"}, ses_configuration_set="events")), mail)
    message = relay.copies[0].message
    assert relay.copies[0].dedupe_key == mail.dedupe_key
    assert (message["X-PM-KeepID"], message["X-SES-CONFIGURATION-SET"]) == ("true", "events")
    assert message["X-SES-MESSAGE-TAGS"] == f"notification_id={mail.notification_id}"
