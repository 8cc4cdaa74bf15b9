"""Events in the shapes that Resend and Amazon SES document."""

import json
from datetime import UTC, datetime

from standardwebhooks import Webhook

RESEND_SECRET = "whsec_" + "cmVzZW5k" * 4
SES_SECRET = "ses-marker-" + "0123456789" * 3
DEAD = "smtp; 550 5.1.1 <ada@example.org>: user unknown"


def resend_event(kind, notification_id, to=("ada@example.org",), **data):
    data = {"email_id": "56761188", "to": to, "subject": "marker", "tags": {"notification_id": notification_id}} | data
    return json.dumps({"type": f"email.{kind}", "created_at": "2030-01-31T09:00:00.000Z", "data": data})


def svix_headers(body, secret=RESEND_SECRET, at=None):
    at = at or datetime.now(UTC)
    signature = Webhook(secret).sign("msg_1", at, body)
    return {"svix-id": "msg_1", "svix-timestamp": str(int(at.timestamp())), "svix-signature": signature}


def ses_event(kind, notification_id, destination=("ada@example.org",), **details):
    tags = {"tags": {"notification_id": [notification_id]}} if notification_id else {}
    mail = {"messageId": "0100-ses-id", "destination": destination} | tags
    return json.dumps({"eventType" if tags else "notificationType": kind, "mail": mail, kind.lower(): details})


def ses_bounce(notification_id, kind="Permanent", sub_kind="General", diagnostic=DEAD, to="ada@example.org"):
    recipients = [{"emailAddress": to, "diagnosticCode": diagnostic}]
    return ses_event("Bounce", notification_id, bounceType=kind, bounceSubType=sub_kind, bouncedRecipients=recipients)


def ses_complaint(notification_id, feedback="abuse"):
    recipients = [{"emailAddress": "ada@example.org"}]
    return ses_event("Complaint", notification_id, complainedRecipients=recipients, complaintFeedbackType=feedback)


def through_sns(message):
    return json.dumps({"Type": "Notification", "TopicArn": "arn:aws:sns:eu-west-1:1:mail", "Message": message})
