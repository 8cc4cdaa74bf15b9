"""The port on which a process shows its metrics and its health."""

import os
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import REGISTRY, CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.multiprocess import MultiProcessCollector

from outboxd.errors import OutboxdError

HealthCheck = Callable[[], str | None]  # Returns what is wrong, if anything.


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Ipv6Server(ThreadingWSGIServer):
    address_family = socket.AF_INET6


def serve_monitoring(host: str, port: int, checks: Mapping[str, HealthCheck]) -> None:
    """Serve /metrics and the health checks from a thread, so that they answer even if the event loop has stalled."""
    metrics = make_wsgi_app(_registry())

    def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        check = checks.get(environ["PATH_INFO"])
        if check is None:
            body: Iterable[bytes] = metrics(environ, start_response)
            return body
        fault = check()
        start_response("503 Service Unavailable" if fault else "200 OK", [("Content-Type", "text/plain")])
        return [f"{fault or 'ok'}\n".encode()]

    server_class = _Ipv6Server if ":" in host else ThreadingWSGIServer
    try:
        server = make_server(host.strip("[]"), port, application, server_class, _QuietHandler)
    except OSError as error:
        raise OutboxdError(f"Cannot serve metrics on {host}:{port}: {error.strerror}.") from None
    threading.Thread(target=server.serve_forever, name="monitoring", daemon=True).start()


def _registry() -> CollectorRegistry:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return REGISTRY
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return registry
