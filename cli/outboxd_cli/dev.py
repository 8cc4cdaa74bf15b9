"""`outboxd dev`."""

import contextlib
import signal


def dev() -> None:
    """Run everything on this machine: Postgres, Valkey, an inbox, the API, a worker and the console.

    A database, Redis or provider that the settings name is used instead. Data is kept in .outboxd/.
    """
    from outboxd_cli.local.development import develop

    # SIGINT is named too because a shell starts its background jobs with it ignored.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        develop()
