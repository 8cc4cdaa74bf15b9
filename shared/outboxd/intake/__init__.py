"""The rules for accepting a message: idempotency keys, defaults and quotas. No I/O."""
