"""`outboxd admin`."""

from outboxd.config.settings import load_settings
from outboxd.runtime.logs import configure_logs
from outboxd_cli.connecting import admin_context
from outboxd_cli.processes import Host, MetricsPort, Port, RootPath


def admin(
    host: Host = "127.0.0.1", port: Port = 8001, metrics_port: MetricsPort = None, root_path: RootPath = ""
) -> None:
    """Serve the console and the admin API and, on the metrics port, the gauges of the whole installation."""
    from prometheus_client import REGISTRY

    from outboxd_api.admin.gauges import FleetGauges, OutcomeGauges
    from outboxd_api.http.serving import serve

    settings = load_settings()
    configure_logs(settings.log_level)
    with admin_context() as context:
        REGISTRY.register(FleetGauges(context))
        REGISTRY.register(OutcomeGauges(context))
        serve("outboxd_api.admin.app:create_app", settings, host, port, metrics_port, root_path=root_path)
