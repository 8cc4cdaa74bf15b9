"""Background jobs: webhooks and retention."""
