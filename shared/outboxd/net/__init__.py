"""Outgoing HTTP and TLS, for providers and webhooks."""
