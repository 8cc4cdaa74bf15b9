"""The services that take our mail."""
