"""Outgoing HTTP and TLS, for providers, webhooks and OAuth issuers."""
