import asyncio
import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from outboxd.delivery.results import Hint
from outboxd.mail.content import Attachment, Mailbox
from outboxd.net.retry_after import parse_retry_after
from tests.providers.mails import Mail, send
from tests.support.resend import DROP, Answer, Hold, Resend, error
from tests.support.waiting import eventually

ANN, BOB, EVE, SAM = (f"{name}@example.org" for name in ("ann", "bob", "eve", "sam"))


@pytest.fixture
async def link(resend, connect):
    return connect(resend.settings())


async def test_the_request_holds_the_whole_mail(resend, connect):
    files = [Attachment('résumé; 四月 "v2".csv', "text/csv", "YQ=="), Attachment("a.png", "image/png", "Yg==", "logo")]
    mail = Mail(
        Mailbox(ANN, "Lee, Ann"),
        cc=[BOB],
        bcc=[EVE],
        reply_to=[Mailbox(SAM)],
        html="<p>Hi</p>",
        headers={"X-Order": "7", "x-team": "caller"},
        attachments=files,
    )
    await send(connect(resend.settings(headers={"X-Team": "operator"})), mail)
    [(key, body)] = resend.requests
    assert key == mail.dedupe_key
    assert json.loads(body) == {
        "from": "The Shop <shop@example.com>",
        "to": [f'"Lee, Ann" <{ANN}>'],
        "cc": [BOB],
        "bcc": [EVE],
        "reply_to": [SAM],
        "subject": "Your order",
        "text": "It has shipped.\n",
        "html": "<p>Hi</p>",
        "headers": {
            "Auto-Submitted": "auto-generated",
            "Message-ID": f"<{mail.notification_id}@example.com>",
            "X-Notification-Id": mail.notification_id,
            "X-Order": "7",
            "X-Team": "operator",
        },
        "attachments": [
            {"filename": 'résumé; 四月 "v2".csv', "content_type": "text/csv", "content": "YQ=="},
            {"filename": "a.png", "content_type": "image/png", "content": "Yg==", "content_id": "logo"},
        ],
        "tags": [{"name": "notification_id", "value": mail.notification_id}],
    }


async def test_the_bytes_do_not_depend_on_the_order_of_headers_or_envelope(resend, link):
    first = Mail(ANN, BOB, headers={"A": "1", "B": "2"})
    second = Mail(ANN, BOB, headers={"B": "2", "A": "1"}, envelope=[BOB, ANN])
    second.notification_id = second.dedupe_key = first.notification_id
    await send(link, first, second)
    assert resend.requests[0] == resend.requests[1]


@pytest.mark.parametrize(
    ("envelope", "fields"),
    [
        ([ANN, SAM], {"to": [ANN], "bcc": [SAM]}),
        ([BOB, EVE, SAM], {"to": [BOB], "bcc": [EVE, SAM]}),
        ([EVE], {"to": [EVE]}),
    ],
)
async def test_no_blind_recipient_is_shown_to_another(resend, link, envelope, fields):
    await send(link, Mail(ANN, cc=[BOB], bcc=[EVE, SAM], envelope=envelope))
    body = json.loads(resend.copies[0].raw)
    assert {name: body[name] for name in ("to", "cc", "bcc") if name in body} == fields


async def test_several_blind_recipients_and_no_visible_one_are_refused(resend, link):
    assert await send(link, Mail(bcc=[EVE, SAM])) == ["refused refused"]
    assert not resend.requests


@pytest.mark.parametrize(
    ("answer", "result", "blame"),
    [
        (error(400, "validation_error", "API key is invalid"), "unavailable", "connection"),
        (error(401, "missing_api_key"), "unavailable", "connection"),
        (error(403, "suspended_api_key"), "unavailable", "connection"),
        (Answer(404, "<html>Not here</html>"), "unavailable", "unproven"),
        (Answer(307, headers={"Location": "/emails"}), "unavailable", "unproven"),
        (error(429, "daily_quota_exceeded"), "unavailable", "sender"),
        (error(403, "validation_error", "Please verify a domain first."), "refused", "sender"),
        (error(422, "invalid_from_address"), "refused", "sender"),
        (error(422, "validation_error", "Invalid `to` field: api_key@example.org"), "refused", "mail"),
        (error(422, "invalid_attachment"), "refused", "mail"),
        (error(422, "something_new"), "refused", "unproven"),
        (error(200, "validation_error"), "refused", "unproven"),
        (Answer(413, "Too large"), "refused", "mail"),
        (error(500, "application_error"), "unknown", "unproven"),
        (Answer(502), "unknown", "unproven"),
        (Answer(200, "<html>Welcome</html>"), "unknown", "unproven"),
        (Answer(200, '{"id": 7}'), "unknown", "unproven"),
        (Answer(200, b'{"id": "\xff"}'), "unknown", "unproven"),
        (Answer(200, '{"a":' + "[" * 10**6), "unknown", "unproven"),
        (DROP, "unknown", "unproven"),
    ],
)
async def test_what_an_answer_means_and_that_nothing_is_repeated(resend, link, answer, result, blame):
    await send(link, Mail())  # A kept connection is where HTTP libraries like to retry.
    resend.answer("request", answer)
    await send(link, mail := Mail())
    assert (mail.summary, mail.outcome.blame, len(resend.requests)) == (result, blame, 2)


async def test_a_key_in_flight_is_unknown_and_a_changed_payload_needs_a_person(resend, connect, link):
    resend.answer("request", hold := Hold(), times=1)
    first, twin, changed = Mail(), Mail(), Mail(subject="Changed")
    twin.notification_id = twin.dedupe_key = changed.dedupe_key = first.dedupe_key
    task = asyncio.create_task(send(connect(resend.settings()), first))
    await eventually(hold.reached.is_set)
    await send(link, twin)
    hold.release()
    await task
    await send(link, changed)
    assert (twin.summary, twin.outcome.hint) == ("unknown", None)
    assert (changed.summary, changed.outcome.hint) == ("unknown", Hint.MANUAL_REVIEW)
    assert len(resend.copies) == 1


@pytest.mark.parametrize("header", ["7", "Fri, 01 Jan 2021 00:00:07 GMT"])
async def test_retry_after_is_passed_on(resend, link, header):
    resend.answer("request", Answer(429, headers={"Retry-After": header, "Date": "Fri, 01 Jan 2021 00:00:00 GMT"}))
    await send(link, mail := Mail())
    assert mail.outcome.retry_after == 7


@pytest.mark.parametrize(
    ("header", "seconds"),
    [(" 1.5 ", 1.5), ("9" * 400, 86_400), ("Sun Nov  6 08:49:37 1994", 0)]
    + [(unreadable, None) for unreadable in (None, "", "-1", "nan", "soon", "Fri, 99 Jan 2021 00:00:00 GMT")],
)
def test_retry_after_is_bounded_or_ignored(header, seconds):
    assert parse_retry_after(header) == seconds


def test_a_retry_time_is_read_on_our_clock_when_the_server_gives_none():
    assert 3000 < parse_retry_after(format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)) <= 3600


async def test_a_key_that_may_only_send_passes_the_check(resend, link):
    resend.sending_only = True
    assert await link.check() is None


async def test_the_certificate_is_checked(connect):
    with Resend(tls=True) as resend:
        assert await send(connect(resend.settings()), Mail()) == ["sent"]
        await send(connect(resend.settings(ca_file=None)), mail := Mail())
    assert mail.summary == "unavailable"
    assert mail.outcome.cause.startswith("The certificate is not trusted")
