"""The Resend provider: one POST for each mail, with the mail's dedupe key as its idempotency key."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
from msgspec import structs

from outboxd.config.providers import ResendSettings
from outboxd.delivery.results import Blame, RecipientOutcome, Result
from outboxd.net.http import open_client, read_start
from outboxd.net.retry_after import parse_retry_after
from outboxd.net.tls import tls_context
from outboxd_worker.providers.base import Mail, MailSource
from outboxd_worker.providers.replies import cannot_compose, cannot_connect, failure
from outboxd_worker.providers.resend.classify import classify, read_body
from outboxd_worker.providers.resend.payload import payload

CHUNK = 262_144
ONLY_BLIND = failure(
    Result.REFUSED, "Resend needs a visible recipient, and this mail has only several in Bcc", Blame.MAIL
)


class ResendProvider:
    def __init__(self, settings: ResendSettings) -> None:
        self._settings = settings
        self._client = open_client(tls_context(settings.ca_file))

    def connection(self) -> "ResendConnection":
        return ResendConnection(self._settings, self._client)

    async def close(self) -> None:
        await self._client.close()


class _UploadBody:
    """A request's body. Until its last piece is handed over, Resend cannot have sent the mail."""

    def __init__(self, mail: Mail, body: bytes, deadline: asyncio.Timeout, timeout: float) -> None:
        self._mail, self._body, self._deadline, self._timeout = mail, body, deadline, timeout
        self.begun = self.complete = self.forbidden = False

    async def pieces(self) -> AsyncIterator[bytes]:
        self.begun = True
        for start in range(0, len(self._body), CHUNK):
            self._deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
            self._mail.note_progress()
            if start + CHUNK >= len(self._body):
                if not self._mail.may_send():
                    self.forbidden = True
                    raise ConnectionAbortedError("The mail may no longer be sent")
                self.complete = True
            yield self._body[start : start + CHUNK]


class ResendConnection:
    def __init__(self, settings: ResendSettings, client: aiohttp.ClientSession) -> None:
        self._settings, self._client = settings, client
        self._base_url = settings.base_url.rstrip("/")
        self._secrets = [key := settings.api_key.get_secret_value()]
        self._headers = {"Authorization": f"Bearer {key}"}
        self.is_open = False

    async def open(self) -> RecipientOutcome | None:
        # The check uses another route than mail does, so only a fault of the connection or the key counts.
        fault = await self.check()
        self.is_open = not (fault and fault.blame is Blame.CONNECTION)
        return None if self.is_open else fault

    async def deliver(self, source: MailSource) -> None:
        while (mail := source.take()) is not None:
            try:
                body = payload(mail, self._settings.headers)
            except Exception as error:
                _end(mail, cannot_compose(error))
                continue
            if body is None:
                _end(mail, ONLY_BLIND)
            else:
                await self._send(mail, body)

    async def check(self) -> RecipientOutcome | None:
        try:
            async with (
                asyncio.timeout(self._settings.connect_timeout_seconds),
                self._client.get(f"{self._base_url}/domains", headers=self._headers, allow_redirects=False) as response,
            ):
                body = await read_start(response)
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            return cannot_connect(error, self._secrets)
        # A key that may only send is refused here by name, which proves it good.
        if response.status == 200 or (response.status == 401 and read_body(body).name == "restricted_api_key"):
            return None
        return structs.replace(self._classify(response, body), result=Result.UNAVAILABLE)

    async def close(self) -> None:
        """The provider's pool owns the connections."""

    async def _send(self, mail: Mail, body: bytes) -> None:
        deadline = asyncio.timeout(self._settings.connect_timeout_seconds)
        upload = _UploadBody(mail, body, deadline, self._settings.timeout_seconds)
        headers = self._headers | {
            "Idempotency-Key": mail.dedupe_key,
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
        }
        url = f"{self._base_url}/emails"
        try:
            async with (
                deadline,
                self._client.post(url, data=upload.pieces(), headers=headers, allow_redirects=False) as response,
            ):
                outcome: RecipientOutcome | None = self._classify(response, await read_start(response))
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            outcome = self._classify_no_answer(upload, error)
        except BaseException:
            stopped = failure(Result.UNKNOWN, "After the request was sent: The worker stopped waiting")
            _end(mail, stopped if upload.complete else None)
            raise
        self.is_open = not (outcome and outcome.blame is Blame.CONNECTION)
        _end(mail, None if upload.forbidden else outcome)

    def _classify(self, response: aiohttp.ClientResponse, body: bytes) -> RecipientOutcome:
        retry_after = parse_retry_after(response.headers.get("Retry-After"), response.headers.get("Date"))
        return classify(response.status, body, retry_after, self._secrets)

    def _classify_no_answer(self, upload: _UploadBody, error: Exception) -> RecipientOutcome:
        if not upload.begun:
            return cannot_connect(error, self._secrets)
        how = "Resend did not answer in time" if isinstance(error, TimeoutError) else "The connection was lost"
        if upload.complete:
            return failure(Result.UNKNOWN, f"After the request was sent: {how}")
        return failure(Result.DEFERRED, f"While the request was being sent: {how}")


def _end(mail: Mail, outcome: RecipientOutcome | None) -> None:
    if outcome:
        mail.report([outcome] * len(mail.envelope))
    else:
        mail.give_back()
