"""Routes at which providers report what became of mail. They prove themselves with a secret, not an API key."""

import base64
import contextlib
import hmac
from typing import Any

from fastapi import APIRouter, Request, Response

from outboxd.auth import event_signatures, signatures
from outboxd.config.events import ProviderEventSettings
from outboxd.delivery.event_formats import mailgun, postmark, resend, sendgrid, ses
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.errors import Unauthorized
from outboxd.runtime.chunks import chunks
from outboxd.runtime.logs import log
from outboxd.services import ingest_event
from outboxd.store.db import AsyncDatabase
from outboxd_api.http.bodies import MEGABYTE, Body
from outboxd_api.public import openapi

EVENTS_PER_TRANSACTION = 100

_ANSWERS = openapi.problems(400, 408, 413)
_TAKEN: dict[int | str, dict[str, Any]] = {200: {"description": "Taken, from Postmark, SendGrid or Mailgun."}}
_PROVIDERS_BODY: dict[str, Any] = {
    "security": [],
    "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": ["object", "array"]}}}},
}


def router(database: AsyncDatabase, by_provider: dict[str, ProviderEventSettings]) -> APIRouter:
    routes = APIRouter(tags=["Provider events"])

    def settings_of(provider: str, secret_in_url: bool) -> ProviderEventSettings:
        if provider not in by_provider or (by_provider[provider].kind == "ses") != secret_in_url:
            raise Unauthorized("No provider of that name sends events this way. See the setting provider_events.")
        return by_provider[provider]

    async def receive(request: Request, provider: str, events: list[ProviderEvent]) -> Response:
        """Succeed even for mail that is not ours: the account may be shared, and providers retry anything else."""
        matched = []
        for batch in chunks(events, EVENTS_PER_TRANSACTION):
            matched += await database.run(ingest_event.receive, provider, *batch)
        message_id = matched[0] if len(matched) == 1 else None
        request.scope["log"].update(provider=provider, events=len(events), matched=len(matched), message_id=message_id)
        # Postmark and Mailgun take only 200 for success.
        return Response(status_code=204 if by_provider[provider].kind in ("resend", "ses") else 200)

    @routes.post("/v1/events/{provider}", status_code=204, responses=_TAKEN | _ANSWERS, openapi_extra=_PROVIDERS_BODY)
    async def receive_events(request: Request, provider: str) -> Response:
        """For the webhooks of Resend, SendGrid and Mailgun, which are signed, and Postmark's, which use Basic auth."""
        settings = settings_of(provider, secret_in_url=False)
        with Body(request, MEGABYTE) as body:
            content = await body.read()
        return await receive(request, provider, await _verified_events(database, settings, request, content))

    @routes.post("/v1/events/{provider}/{secret}", status_code=204, responses=_ANSWERS, openapi_extra=_PROVIDERS_BODY)
    async def receive_ses_event(request: Request, provider: str, secret: str) -> Response:
        """For Amazon SES's events, through an SNS subscription. The secret in the URL is the credential."""
        _require_secret(settings_of(provider, secret_in_url=True), secret.encode())
        with Body(request, MEGABYTE) as body:
            events_or_link = await body.parse(ses.read)
        if not isinstance(events_or_link, str):
            return await receive(request, provider, events_or_link)
        await database.run(ingest_event.keep_confirmation, provider, events_or_link)
        log.warning("events.unconfirmed", provider=provider, advice="open the link in `outboxd webhooks confirmations`")
        return Response(status_code=204)

    return routes


async def _verified_events(
    database: AsyncDatabase, settings: ProviderEventSettings, request: Request, body: bytes
) -> list[ProviderEvent]:
    header = request.headers.get
    if settings.kind == "postmark":
        _require_secret(settings, _basic_password(header("authorization", "")))
        return postmark.read(body)
    if settings.kind == "sendgrid":
        timestamp, signature = (
            header(f"x-twilio-email-event-webhook-{part}", "") for part in ("timestamp", "signature")
        )
        event_signatures.verify_sendgrid(settings.secrets(), timestamp, signature, body)
        return sendgrid.read(body)
    if settings.kind == "mailgun":
        signed = mailgun.read_signature(body)
        event_signatures.verify_mailgun(settings.secrets(), str(signed.timestamp), signed.token, signed.signature)
        events = mailgun.read(body)
        await database.run(ingest_event.bind_signature, signed.signature, events)
        return events
    headers = {f"webhook-{part}": header(f"svix-{part}", "") for part in ("id", "timestamp", "signature")}
    signatures.verify(settings.secrets(), headers, body)
    return resend.read(body)


def _basic_password(authorization: str) -> bytes:
    scheme, _, credentials = authorization.partition(" ")
    with contextlib.suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
    return b""


def _require_secret(settings: ProviderEventSettings, given: bytes) -> None:
    if not any(hmac.compare_digest(given, known.encode()) for known in settings.secrets()):
        raise Unauthorized("That is not this provider's secret.")
