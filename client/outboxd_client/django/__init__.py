"""The Django app. Its email backend writes each mail to the outbox table, in the current transaction."""

from outboxd_client.django.backend import EmailBackend
from outboxd_client.django.options import Options, mail_options
from outboxd_client.django.signals import webhook_received

__all__ = ["EmailBackend", "Options", "mail_options", "webhook_received"]
