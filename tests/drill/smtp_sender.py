"""The drill's SMTP client. Like a mail library, it composes the mail afresh for each try, under one key."""

import asyncio
import time
from email.utils import formatdate, make_msgid

import aiosmtplib

from outboxd_cli.local.ports import HOST
from tests.drill.relays import PostfixRelay
from tests.support.site import SENDER

TRIES, PAUSE_SECONDS, TIMEOUT_SECONDS = 8, 0.5, 2


async def send_by_smtp(stage, operation, message, journal):
    began, result = time.time(), "unconfirmed"
    for _ in range(TRIES):
        try:
            reply = await _try(stage, operation, message)
        except (aiosmtplib.SMTPException, OSError):
            await asyncio.sleep(PAUSE_SECONDS)
        else:
            operation.receipts.add((reply.split()[-1],))
            result = "confirmed"
            break
    operation.first_result = operation.first_result or result
    journal.note(result, key=operation.key, api="smtp", began=began)


async def _try(stage, operation, message):
    headers = {
        "From": SENDER,
        "Date": formatdate(),
        # Postfix logs only this header, so there outboxd must add it, from the notification ID.
        "Message-ID": None if isinstance(stage.relay, PostfixRelay) else make_msgid(domain="drill.test"),
        "Idempotency-Key": operation.key,
        "X-Outboxd-If-Unsure": message["if_unsure"],
        "X-Outboxd-Expires-In": message["expires_in"],
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    _, reply = await aiosmtplib.send(
        f"{head}\r\n{message['text']}\r\n",
        sender=SENDER,
        recipients=operation.recipients,
        hostname=HOST,
        port=stage.smtp.port,
        local_hostname="drill.test",
        username="drill",
        password=stage.site.key,
        timeout=TIMEOUT_SECONDS,
    )
    return reply
