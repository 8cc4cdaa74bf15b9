"""For each provider: its connections, the mail that waits for them, and its health."""
