"""The headers that make a service repeat our notification ID in its events."""

import json

from outboxd.config.providers import JSON_HEADERS, SmtpSettings

# A mail's ID replaces this. No configured header can hold it.
ID = "\0"


def event_tags(settings: SmtpSettings) -> dict[str, str]:
    """Return the headers, with `ID` where the notification ID goes. They keep what the provider's `headers` set."""
    if settings.ses_configuration_set:
        return {
            "X-SES-CONFIGURATION-SET": settings.ses_configuration_set,
            "X-SES-MESSAGE-TAGS": f"notification_id={ID}",
        }
    service = settings.known_service()
    if service is None:
        return {}
    if service == "postmark":
        return {"X-PM-Metadata-notification_id": ID}
    name = JSON_HEADERS[service]
    document = settings.json_header(name)
    tags = document.setdefault("unique_args", {}) if service == "sendgrid" else document
    tags["notification_id"] = "NOTIFICATION-ID"
    return {name: json.dumps(document).replace("NOTIFICATION-ID", ID)}
