from django.apps import AppConfig

from outboxd_client.django import webhook_received


def print_event(sender, event, event_id, **kwargs):
    print(event["type"], event["data"]["recipient"], flush=True)


class ShopConfig(AppConfig):
    name = "shop"

    def ready(self):
        webhook_received.connect(print_event)
