"""SQL for accepting messages."""
