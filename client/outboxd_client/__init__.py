"""The Python client for outboxd."""
