"""Ports on loopback."""

import socket

HOST = "127.0.0.1"


def free_port(preferred: int = 0) -> int:
    """Returns `preferred` if it is free, or else any free port."""
    try:
        listener = socket.create_server((HOST, preferred))
    except OSError:
        listener = socket.create_server((HOST, 0))
    # Reserve the port by leaving it in TIME_WAIT: a server can bind it, but the kernel will not assign it again.
    with listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0
