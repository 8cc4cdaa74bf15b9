"""The `outboxd` command."""

import time

STARTED = time.monotonic()  # Before the slow imports: it is when a person asked.
