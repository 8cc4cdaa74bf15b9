"""The drill's SMTP client. Like a mail library, it composes the mail afresh for each try, under one key."""

import asyncio
from email.utils import formatdate, make_msgid

import aiosmtplib

from outboxd_cli.local.ports import HOST
from tests.drill.relays import PostfixRelay
from tests.support.site import SENDER

TRIES, PAUSE_SECONDS, TIMEOUT_SECONDS = 8, 0.5, 2
OPTIONS = {
    "if_unsure": "X-Outboxd-If-Unsure",
    "expires_in": "X-Outboxd-Expires-In",
    "stream": "X-Outboxd-Stream",
    "traceparent": "traceparent",
}


async def send_by_smtp(stage, operation, message):
    """Returns the message's ID, or None if no try was confirmed."""
    for _ in range(TRIES):
        try:
            return (await _try(stage, operation, message)).split()[-1]
        except (aiosmtplib.SMTPException, OSError):
            await asyncio.sleep(PAUSE_SECONDS)
    return None


async def _try(stage, operation, message):
    headers = {
        "From": SENDER,
        "Date": formatdate(),
        # Postfix logs only this header, so there outboxd must add it, from the notification ID.
        "Message-ID": None if isinstance(stage.relay, PostfixRelay) else make_msgid(domain="drill.test"),
        "Idempotency-Key": operation.key,
    }
    headers |= {header: message.get(option) for option, header in OPTIONS.items()}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    _, reply = await aiosmtplib.send(
        f"{head}\r\n{message['text']}\r\n",
        sender=SENDER,
        recipients=operation.recipients,
        hostname=HOST,
        port=stage.smtp.port,
        local_hostname="drill.test",
        username="drill",
        password=stage.keys[operation.account],
        timeout=TIMEOUT_SECONDS,
    )
    return reply
