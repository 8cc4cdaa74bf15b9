"""Connections, transactions and the helpers that all SQL uses."""
