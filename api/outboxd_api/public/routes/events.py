"""Routes at which providers report what became of mail. They prove themselves with a secret, not an API key."""

import hmac
from typing import Any

from fastapi import APIRouter, Request, Response

from outboxd.auth import signatures
from outboxd.config.events import ProviderEventSettings
from outboxd.delivery import event_formats
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.errors import Unauthorized
from outboxd.runtime.logs import log
from outboxd.services import ingest_event
from outboxd.store.db import AsyncDatabase
from outboxd_api.http.bodies import MEGABYTE, Body
from outboxd_api.public import openapi

_ANSWERS = openapi.problems(400, 408, 413)
_PROVIDERS_BODY: dict[str, Any] = {
    "security": [],
    "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}},
}


def router(database: AsyncDatabase, sources: dict[str, ProviderEventSettings]) -> APIRouter:
    routes = APIRouter(tags=["Provider events"])

    def secrets_of(provider: str, kind: str) -> list[str]:
        if provider not in sources or sources[provider].kind != kind:
            raise Unauthorized("No provider of that name sends events this way. See the setting provider_events.")
        return sources[provider].secrets()

    async def receive(request: Request, provider: str, event: ProviderEvent | None) -> Response:
        """Answer 204 even for mail that is not ours: the account may be shared, and providers retry anything else."""
        message_id = await database.run(ingest_event.receive, provider, event) if event else None
        request.scope["log"].update(provider=provider, message_id=message_id)
        return Response(status_code=204)

    @routes.post("/v1/events/{provider}", status_code=204, responses=_ANSWERS, openapi_extra=_PROVIDERS_BODY)
    async def receive_resend_event(request: Request, provider: str) -> Response:
        """For Resend's webhooks, which are signed in `svix-id`, `svix-timestamp` and `svix-signature`."""
        secrets = secrets_of(provider, "resend")
        headers = {
            f"webhook-{part}": request.headers.get(f"svix-{part}", "") for part in ("id", "timestamp", "signature")
        }
        with Body(request, MEGABYTE) as body:
            content = await body.read()
        signatures.verify(secrets, headers, content)
        return await receive(request, provider, event_formats.read_resend(content))

    @routes.post("/v1/events/{provider}/{secret}", status_code=204, responses=_ANSWERS, openapi_extra=_PROVIDERS_BODY)
    async def receive_ses_event(request: Request, provider: str, secret: str) -> Response:
        """For Amazon SES's events, through an SNS subscription. The secret in the URL is the credential."""
        if not any(hmac.compare_digest(secret.encode(), known.encode()) for known in secrets_of(provider, "ses")):
            raise Unauthorized("That is not this provider's secret.")
        with Body(request, MEGABYTE) as body:
            event_or_link = await body.parse(event_formats.read_sns)
        if not isinstance(event_or_link, str):
            return await receive(request, provider, event_or_link)
        await database.run(ingest_event.keep_confirmation, provider, event_or_link)
        log.warning("events.unconfirmed", provider=provider, advice="open the link in `outboxd webhooks confirmations`")
        return Response(status_code=204)

    return routes
