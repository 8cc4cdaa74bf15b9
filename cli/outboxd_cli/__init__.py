"""The `outboxd` command."""
