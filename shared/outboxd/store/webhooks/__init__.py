"""SQL for the webhooks that we send."""
