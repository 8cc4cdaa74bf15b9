"""Events in the shapes that the providers document."""

import base64
import hmac
import json
import secrets
import time
from datetime import UTC, datetime

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from standardwebhooks import Webhook

RESEND_SECRET = "whsec_" + "cmVzZW5k" * 4
SES_SECRET = "ses-marker-" + "0123456789" * 3
POSTMARK_SECRET = "postmark-marker-" + "0123456789" * 2
MAILGUN_SECRET = "mailgun-marker-" + "0123456789"
SENDGRID_SIGNER = ec.generate_private_key(ec.SECP256R1())
SENDGRID_KEY = base64.b64encode(
    SENDGRID_SIGNER.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
).decode()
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


def postmark_event(kind, metadata, to="ada@example.org", **fields):
    event = {"RecordType": kind, "MessageID": "883953f4-6105-42a2-a16a-77a8eac79483", "Metadata": metadata}
    return json.dumps(event | {"Recipient" if kind == "Delivery" else "Email": to, "Subject": "marker"} | fields)


def sendgrid_event(kind, unique_args, to="ada@example.org", **fields):
    event = {"email": to, "event": kind, "timestamp": 1513299569, "sg_message_id": "14c5d75ce93.filter0001.16648.0"}
    return event | unique_args | fields


def sendgrid_headers(body, age=0, signer=SENDGRID_SIGNER):
    timestamp = str(int(time.time() - age))
    signature = base64.b64encode(signer.sign((timestamp + body).encode(), ec.ECDSA(hashes.SHA256())))
    return {"X-Twilio-Email-Event-Webhook-Timestamp": timestamp, "X-Twilio-Email-Event-Webhook-Signature": signature}


def mailgun_signature(age=0, secret=MAILGUN_SECRET):
    timestamp, token = str(int(time.time() - age)), secrets.token_hex(25)
    signature = hmac.digest(secret.encode(), (timestamp + token).encode(), "sha256").hex()
    return {"timestamp": timestamp, "token": token, "signature": signature}


def mailgun_event(kind, variables, to="ada@example.org", signature=None, **fields):
    event = {"event": kind, "recipient": to, "timestamp": 1521233195.375624, "user-variables": variables} | fields
    return json.dumps({"signature": signature or mailgun_signature(), "event-data": event})
