"""A mail: the request that describes it, its stored content, and its bytes."""
