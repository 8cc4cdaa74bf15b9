from outboxd.errors import OutboxdError


class LocalStackError(OutboxdError):
    """A local service could not be fetched or started, or it stopped."""
