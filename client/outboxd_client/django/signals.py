"""The app's signals."""

from django.dispatch import Signal

# Sent for each verified webhook, with `event` (its JSON) and `event_id`, which stays the same if it comes again.
webhook_received = Signal()
