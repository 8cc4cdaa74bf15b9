"""Runs `outboxd smtp`: the port, its TLS, its health checks and its drain."""

import asyncio
import ipaddress
import signal
import socket
import ssl
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from outboxd.config.settings import Settings
from outboxd.errors import OutboxdError
from outboxd.runtime.logs import log
from outboxd.runtime.monitoring import serve_monitoring
from outboxd_api.http.connections import raise_file_limit
from outboxd_api.http.serving import in_background, listen
from outboxd_api.public.auth_cache import AuthCache
from outboxd_api.public.intake import Intake
from outboxd_api.smtp.channel import HANDSHAKE_SECONDS
from outboxd_api.smtp.sessions import Sessions
from outboxd_api.smtp.submitter import Submitter

MAX_CONNECTIONS = 1024
HEALTH_SECONDS = 4


class TlsOptions(NamedTuple):
    cert: Path | None = None
    key: Path | None = None
    implicit: bool = False  # TLS starts with the connection, in place of STARTTLS.
    ends_in_front: bool = False


def serve(settings: Settings, host: str, port: int, metrics_port: int | None, tls: TlsOptions) -> None:
    """Serve until a signal, and then drain."""
    context = _tls_context(tls)
    if not (context or tls.ends_in_front or _is_loopback(host)):
        raise OutboxdError(
            "Beyond loopback, API keys would cross the network as plain text. Give --tls-cert and --tls-key, "
            "or --behind-tls-proxy if TLS ends in front of this process."
        )
    with listen(host, port) as listener:
        uvloop.run(_serve(settings, listener, metrics_port, context, tls.implicit))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _tls_context(tls: TlsOptions) -> ssl.SSLContext | None:
    if not tls.cert:
        if tls.key or tls.implicit:
            raise OutboxdError("--tls-key and --implicit-tls need --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")  # Or OpenSSL would ask the terminal for one.
    except ssl.SSLError:
        raise OutboxdError("--tls-cert and --tls-key must be a certificate and its unencrypted key, in PEM.") from None
    except OSError as error:
        raise OutboxdError(f"Cannot read --tls-cert or --tls-key: {error.strerror}.") from None
    return context


async def _serve(
    settings: Settings, listener: socket.socket, metrics_port: int | None, tls: ssl.SSLContext | None, implicit: bool
) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, stopping.set)
    intake = Intake(settings)
    submitter = Submitter(AuthCache(intake.credentials), intake.writer)
    sessions = Sessions(submitter, tls, min(MAX_CONNECTIONS, raise_file_limit()))
    async with in_background(*intake.loops(), sessions.time_out_forever()):
        host, port = listener.getsockname()[:2]
        encryption: dict[str, Any] = {"ssl": tls, "ssl_handshake_timeout": HANDSHAKE_SECONDS} if implicit else {}
        server = await loop.create_server(sessions.new_channel, sock=listener.dup(), backlog=2048, **encryption)
        if metrics_port is not None:
            checks = {
                "/healthz": lambda: _fault_of(asyncio.sleep(0), loop),
                "/readyz": lambda: "stopping" if stopping.is_set() else _fault_of(intake.commit_watch.check(), loop),
            }
            serve_monitoring(host, metrics_port, checks)
        log.info("listening", host=host, port=port)
        await stopping.wait()
        server.close()
        listener.close()
        await sessions.drain(settings.drain_seconds)
    await intake.pools.close()


def _fault_of(check: Coroutine[Any, Any, None], loop: asyncio.AbstractEventLoop) -> str | None:
    """Run a health check on the event loop, from the monitoring thread."""
    try:
        return asyncio.run_coroutine_threadsafe(check, loop).result(HEALTH_SECONDS)
    except TimeoutError:
        return "no answer in time"
    except OutboxdError as error:
        return str(error)
