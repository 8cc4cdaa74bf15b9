"""What the worker relies on, checked on every provider."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from outboxd.delivery.results import Blame, Hint
from tests.providers.mails import Mail, MailSource, attachment, send
from tests.support.relay import Relay
from tests.support.resend import Resend, error
from tests.support.scripted import STORE_THEN_DROP, Hold, Store
from tests.support.waiting import eventually

SECRET = "s3cret-marker"


@dataclass
class Kind:
    """A provider's stand-in, and how to make it say each thing."""

    server: Callable
    last_stage: str
    secret_setting: str
    answer_timeout_setting: str
    refusal: Callable
    throttling: object
    unverified_sender: object


def smtp(**options):
    return Kind(
        lambda: Relay(password=SECRET, dedupe_seconds=60, **options),
        "dot",
        "password",
        "dot_timeout_seconds",
        lambda words: f"554 5.6.0 {words}",
        "454 Throttling failure: Maximum sending rate exceeded.",
        "554 Message rejected: Email address is not verified.",
    )


KINDS = {
    "smtp-pipelined-starttls": smtp(tls="starttls"),
    "smtp-pipelined": smtp(),
    "smtp-lock-step": smtp(pipelining=False),
    "resend": Kind(
        lambda: Resend(api_key=SECRET),
        "request",
        "api_key",
        "timeout_seconds",
        lambda words: error(422, "validation_error", words),
        error(429, "rate_limit_exceeded"),
        error(403, "validation_error", "The example.com domain is not verified."),
    ),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def server(kind):
    with kind.server() as server:
        yield server


@pytest.fixture
async def link(server, connect):
    return connect(server.settings())


async def test_each_mail_arrives_once_in_order_with_its_envelope_and_the_providers_id(server, link):
    mails = [Mail(f"to{n}@example.org", cc=["cc@example.org"], bcc=["bcc@example.org"]) for n in range(20)]
    assert await send(link, *mails) == ["sent sent sent"] * 20
    assert [(copy.notification_id, copy.sender, copy.recipients, copy.id) for copy in server.copies] == [
        (mail.notification_id, "shop@example.com", mail.envelope, mail.outcome.provider_message_id) for mail in mails
    ]


async def test_only_the_envelope_gets_the_mail(server, link):
    mail = Mail("ann@example.org", "bob@example.org", bcc=["eve@example.org"], envelope=["bob@example.org"])
    assert await send(link, mail) == ["sent"]
    assert server.copies[0].recipients == ["bob@example.org"]
    assert b"eve@" not in server.copies[0].raw


async def test_a_large_mail_goes_between_small_ones(server, link):
    assert await send(link, Mail(), Mail(attachments=[attachment(6_000_000)]), Mail()) == ["sent"] * 3
    assert len(server.copies[1].raw) > 8_000_000


async def test_a_lost_answer_is_unknown_and_the_retry_is_deduped(kind, server, link):
    server.answer(kind.last_stage, STORE_THEN_DROP, times=1)
    mail = Mail()
    assert await send(link, mail, Mail()) == ["unknown", "sent"]
    assert await send(link, mail.again()) == ["sent"]
    assert (server.copies_by_id()[mail.notification_id], server.deduped) == (1, 1)
    assert server.copies[0].dedupe_key == mail.dedupe_key


async def test_an_answer_that_never_comes_is_unknown(kind, server, connect):
    server.answer(kind.last_stage, Store(Hold()))
    assert await send(connect(server.settings(**{kind.answer_timeout_setting: 1})), Mail()) == ["unknown"]


async def test_an_outage_is_unavailable_and_the_link_recovers(server, link):
    server.stop()
    assert await send(link, mail := Mail()) == ["unavailable"]
    assert (mail.outcome.cause, mail.outcome.hint) == ("Cannot connect: Connection refused", Hint.UNREACHABLE)
    assert (await link.check()).result == "unavailable"
    server.start()
    assert await send(link, mail.again()) == ["sent"]


async def test_a_wrong_secret_is_unavailable(kind, server, connect):
    link = connect(server.settings(**{kind.secret_setting: "wrong"}))
    assert await send(link, mail := Mail()) == ["unavailable"]
    assert (await link.check()).cause == mail.outcome.cause
    assert not server.copies


async def test_a_check_sends_nothing(server, link):
    assert await link.check() is None
    assert not server.copies


async def test_throttling_is_unavailable_to_all(kind, server, link):
    server.answer(kind.last_stage, kind.throttling)
    assert await send(link, mail := Mail()) == ["unavailable"]
    assert mail.outcome.hint is Hint.THROTTLED


async def test_an_unverified_sender_is_refused_and_does_not_stop_other_mail(kind, server, link):
    server.answer(kind.last_stage, kind.unverified_sender, times=1)
    assert await send(link, mail := Mail(), Mail()) == ["refused", "sent"]
    assert mail.outcome.blame is not Blame.MAIL


async def test_a_mail_that_cannot_be_composed_disturbs_no_other(server, link):
    bad = Mail(sender=None)
    assert await send(link, Mail(), bad, Mail()) == ["sent", "refused", "sent"]
    assert bad.outcome.cause == "The mail cannot be composed (AttributeError)"


async def test_a_reply_is_bounded_printable_and_holds_no_secret(kind, server, link):
    server.answer(kind.last_stage, kind.refusal(f"No\0\x1b[2J {SECRET} for ann@example.org " + "long " * 2000))
    mail = Mail()
    assert await send(link, mail) == ["refused"]
    reply, cause = mail.outcome.reply, mail.outcome.cause
    assert reply.isprintable()
    assert len(reply) <= 500
    assert "[secret] for ann@example.org" in reply
    assert "ann" not in cause


@pytest.mark.parametrize("files", [[], [attachment(1_000_000)]], ids=["small", "large"])
async def test_a_mail_that_may_not_be_sent_is_given_back_unsent(server, link, files):
    first, last = Mail(), Mail()
    assert await send(link, first, Mail(allowed=False, attachments=files), last) == ["sent", "given back", "sent"]
    assert list(server.copies_by_id()) == [first.notification_id, last.notification_id]


async def test_cancelling_ends_each_mail_that_was_taken(kind, server, link):
    server.answer(kind.last_stage, hold := Hold())
    feed = MailSource(first := Mail(), second := Mail())
    task = asyncio.create_task(link.deliver(feed))
    await eventually(hold.reached.is_set)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert first.summary == "unknown"
    assert second.endings == ([] if feed.waiting else [None])


async def test_cancelling_while_connecting_gives_the_mail_back(server, link):
    task = asyncio.create_task(link.deliver(MailSource(mail := Mail())))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert mail.summary == "given back"
    assert await send(link, mail.again()) == ["sent"]
    assert len(server.copies) == 1


async def test_a_fault_in_the_worker_is_raised_not_swallowed(link):
    class Faulty(Mail):
        def report(self, outcomes):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await link.deliver(MailSource(Faulty()))
