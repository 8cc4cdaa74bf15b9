"""The app's configuration."""

from django.apps import AppConfig


class OutboxdConfig(AppConfig):
    name = "outboxd_client.django"
    label = "outboxd"
