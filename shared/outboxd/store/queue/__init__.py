"""SQL for the outbox, and for the workers and providers that empty it."""
