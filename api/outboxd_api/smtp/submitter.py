"""Checks logins and stores mail, through the same cache, fair shares and batch writer as the HTTP API."""

import time
from dataclasses import dataclass, field

from prometheus_client import Counter, Histogram

from outboxd.auth.principal import Principal
from outboxd.errors import Internal, OutboxdError, Unauthorized, invalid
from outboxd.intake.model import Receipt, Submission
from outboxd.intake.raw_mail import smtp_submission
from outboxd.mail.raw import parse_raw
from outboxd.mail.traces import trace_fields
from outboxd.runtime.ids import new_id
from outboxd.runtime.logs import describe_error, log
from outboxd.services.batch_writer import BatchWriter
from outboxd_api.public.auth_cache import AuthCache
from outboxd_api.public.pacing import AccountPacer
from outboxd_api.smtp.channel import Channel
from outboxd_api.smtp.mail_data import MailData, unstuff
from outboxd_api.smtp.replies import Hangup, reply_to

_MAILS = Counter("outboxd_smtp_mails", "Mails answered.", ["result"])
_RESULTS = {result: _MAILS.labels(result) for result in ("accepted", "replayed", "deferred", "rejected")}
_SECONDS = Histogram(
    "outboxd_smtp_mail_seconds", "Time from DATA to a mail's answer.", buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10)
)


@dataclass(slots=True)
class Envelope:
    principal: Principal
    sender: str
    announced_size: int
    recipients: list[str] = field(default_factory=list)


class Submitter:
    def __init__(self, auth_cache: AuthCache, batch_writer: BatchWriter) -> None:
        self._auth_cache, self._batch_writer, self._pacer = auth_cache, batch_writer, AccountPacer()

    async def principal(self, password: str) -> Principal:
        principal = await self._auth_cache.of_secret(password)
        if principal.user:
            raise Unauthorized("A browser token cannot be used here.")
        return principal

    async def submit(self, envelope: Envelope, channel: Channel) -> str:
        """Read a mail, and return the reply to it. That is 250 only after the commit."""
        began, request_id, principal = time.perf_counter(), new_id(), envelope.principal

        def parse(data: bytes) -> Submission:
            try:
                mail = parse_raw(unstuff(data))
            except ValueError as error:
                raise invalid("mail", str(error)) from None
            return smtp_submission(principal, mail, envelope.sender, envelope.recipients, request_id)

        try:
            data = MailData(channel, principal, envelope.announced_size)
            submission, receipt = await self._pacer.run(principal, data, parse, self._store)
        except Hangup:
            raise
        except Exception as error:
            refusal = _as_refusal(error, request_id)
            reply = reply_to(refusal)
            result, fields = "deferred" if reply[0] == "4" else "rejected", {"code": refusal.code}
        else:
            result = "accepted" if receipt.id == submission.message_id else "replayed"
            reply = f"250 2.0.0 Ok: {'queued' if result == 'accepted' else 'already queued'} as {receipt.id}"
            fields = {"message_id": receipt.id, "notification_id": receipt.notification_id}
            fields |= trace_fields(submission.request.traceparent)
        seconds = time.perf_counter() - began
        _RESULTS[result].inc()
        _SECONDS.observe(seconds)
        milliseconds = round(seconds * 1000, 1)
        log.info(
            "smtp.mail", request_id=request_id, account=principal.account, result=result, ms=milliseconds, **fields
        )
        return reply

    async def _store(self, submission: Submission) -> Receipt:
        [answer] = await self._batch_writer.accept([submission])
        if isinstance(answer, OutboxdError):
            raise answer
        return answer


def _as_refusal(error: Exception, request_id: str) -> OutboxdError:
    if isinstance(error, OutboxdError):
        return error
    log.error("request.failed", request_id=request_id, **describe_error(error))
    return Internal("Something went wrong on our side. Send the same mail again.")
