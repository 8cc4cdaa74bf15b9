"""The `outboxd` command."""

import time

STARTED = time.monotonic()  # When the person gave the command. The imports that follow take a while.
