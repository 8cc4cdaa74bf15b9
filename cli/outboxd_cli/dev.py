"""`outboxd dev`."""

import contextlib
import signal
from typing import Annotated

import typer

UseDatabase = Annotated[
    bool,
    typer.Option(
        "--use-database",
        help="Use the database of your settings. This migrates it, adds keys to it, and sends all its queued mail: "
        "to the local inbox, unless you add --use-providers.",
    ),
]
UseRedis = Annotated[bool, typer.Option("--use-redis", help="Use the Redis of your settings.")]
UseProviders = Annotated[
    bool, typer.Option("--use-providers", help="Send real mail, through the providers of your settings.")
]
UseSources = Annotated[
    bool, typer.Option("--use-sources", help="Poll the sources of your settings. This deletes their rows as it goes.")
]
UseOAuth = Annotated[bool, typer.Option("--use-oauth", help="Take access tokens from the issuer of your settings.")]
UseSso = Annotated[bool, typer.Option("--use-sso", help="Offer sign-in through the issuer of your settings.")]


def dev(
    use_database: UseDatabase = False,
    use_redis: UseRedis = False,
    use_providers: UseProviders = False,
    use_sources: UseSources = False,
    use_oauth: UseOAuth = False,
    use_sso: UseSso = False,
) -> None:
    """Run everything on this machine: Postgres, Valkey, an inbox, the API, SMTP, a worker and the console.

    A database, Redis, provider, source or issuer in your settings is left alone, unless an option asks for it.
    Data and ports are kept in .outboxd/.
    """
    from outboxd_cli.local.development import develop
    from outboxd_cli.local.isolation import Service

    asked = {
        Service.DATABASE: use_database,
        Service.REDIS: use_redis,
        Service.PROVIDERS: use_providers,
        Service.SOURCES: use_sources,
        Service.OAUTH: use_oauth,
        Service.SSO: use_sso,
    }
    # SIGINT is named too because a shell starts its background jobs with it ignored.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        develop([service for service in Service if asked[service]])
