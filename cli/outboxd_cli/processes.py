"""The commands that a deployment runs. Each imports its own server, and no other."""

from pathlib import Path
from typing import Annotated

import typer

from outboxd.config.settings import Settings, load_settings
from outboxd.runtime.logs import configure_logs
from outboxd.store.db import schema
from outboxd_cli.connecting import admin_context, run

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535)]
RootPath = Annotated[str, typer.Option(help="The path prefix under which a proxy serves this, such as /mail.")]
MetricsHost = Annotated[str, typer.Option(help="The address of the metrics port.")]
MetricsPort = Annotated[int | None, typer.Option(min=1, max=65535, help="Serve /metrics and /healthz on this port.")]


def migrate() -> None:
    """Bring the database's schema up to date. Safe beside running processes, and several at once."""
    from outboxd_migrations.migrate import migrate

    migrate(load_settings().database_url)
    print(f"The schema is at revision {run(schema.current_revision)}.")


def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    metrics_port: MetricsPort = None,
    processes: Annotated[int, typer.Option(min=1, help="How many processes share the port.")] = 1,
    root_path: RootPath = "",
) -> None:
    """Serve the API that clients post messages to."""
    from outboxd_api.http.serving import serve

    serve("outboxd_api.public.app:create_app", _start_up(), host, port, metrics_port, processes, root_path)


def smtp(
    host: Host = "127.0.0.1",
    port: Port = 2525,
    metrics_port: MetricsPort = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate. Clients must then use STARTTLS.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its key, unless the certificate's file holds that too.")] = None,
    implicit_tls: Annotated[bool, typer.Option("--implicit-tls", help="Begin with TLS, as on port 465.")] = False,
    behind_tls_proxy: Annotated[
        bool, typer.Option("--behind-tls-proxy", help="TLS ends in front of this process, so it needs none itself.")
    ] = False,
) -> None:
    """Take mail over SMTP. A client logs in with an API key as its password."""
    from outboxd_api.smtp.server import TlsOptions, serve

    serve(_start_up(), host, port, metrics_port, TlsOptions(tls_cert, tls_key, implicit_tls, behind_tls_proxy))


def worker(
    host: MetricsHost = "127.0.0.1",
    metrics_port: MetricsPort = None,
    jobs: Annotated[bool, typer.Option(help="Also deliver webhooks and apply retention.")] = True,
) -> None:
    """Claim due messages and send them. Start as many as you need, on any machine."""
    from outboxd_worker.process import run_worker

    run_worker(_start_up(), host, metrics_port, jobs)


def jobs(host: MetricsHost = "127.0.0.1", metrics_port: MetricsPort = None) -> None:
    """Deliver webhooks and apply retention, apart from workers that run with --no-jobs."""
    from outboxd_worker.process import run_jobs

    run_jobs(_start_up(), host, metrics_port)


def _start_up() -> Settings:
    settings = load_settings()
    configure_logs(settings.log_level)
    with admin_context():  # It checks the schema.
        return settings
