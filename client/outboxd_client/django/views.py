"""The view that receives outboxd's webhooks."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from outboxd_client import webhooks
from outboxd_client.django.signals import webhook_received


@csrf_exempt
@login_not_required
@require_POST
def webhook(request: HttpRequest) -> HttpResponse:
    """Verify the request and send `webhook_received`. If a receiver raises, outboxd gets a 500 and tries again."""
    if not (secret := getattr(settings, "OUTBOXD_WEBHOOK_SECRET", None)):
        raise ImproperlyConfigured("Set OUTBOXD_WEBHOOK_SECRET to the secret that `outboxd webhooks add` printed.")
    try:
        event = webhooks.verify(secret, request.headers, request.body)
    except webhooks.InvalidWebhook as error:
        return HttpResponseBadRequest(str(error), content_type="text/plain")
    webhook_received.send(sender=None, event=event, event_id=request.headers["webhook-id"])
    return HttpResponse(status=204)
