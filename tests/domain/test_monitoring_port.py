import socket

import httpx
import pytest

from outboxd.errors import OutboxdError
from outboxd.runtime.monitoring import serve_monitoring


def test_the_metrics_port_binds_ipv6():
    try:
        taken = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("This machine has no IPv6 loopback.")
    with taken, pytest.raises(OutboxdError, match="already in use"):
        serve_monitoring("::1", port := taken.getsockname()[1], {})

    serve_monitoring("::1", port, {"/healthz": lambda: None})

    with httpx.Client(base_url=f"http://[::1]:{port}", trust_env=False, verify=False) as client:
        assert client.get("/healthz").text == "ok\n"
        assert "python_info" in client.get("/metrics").text
