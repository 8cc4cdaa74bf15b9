"""Starts outboxd's own processes on this machine, through the command line."""

import http.client
import json
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from outboxd_cli.local.child import Child
from outboxd_cli.local.ports import HOST, free_port, is_listening
from outboxd_cli.local.server import Server

AnyServer = TypeVar("AnyServer", bound=Server)


class Deployment(ExitStack):
    """A group of processes, which are stopped in reverse order at the end of the `with` block."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        super().__init__()
        self.folder = folder
        self.environment = dict(environment)
        self.children: list[Child] = []

    def add(self, server: AnyServer) -> AnyServer:
        self.children.append(self.enter_context(server).child)
        return server

    def send_through(self, name: str, smtp_port: int) -> None:
        """Adds a relay on loopback as a provider."""
        relay = {"KIND": "smtp", "HOST": HOST, "PORT": str(smtp_port), "TLS": "none"}
        self.environment |= {f"OUTBOXD_PROVIDERS__{name.upper()}__{key}": value for key, value in relay.items()}

    def start(self, command: str, *arguments: str) -> Child:
        # -P keeps modules in the current folder from shadowing ours.
        program = [sys.executable, "-P", "-m", "outboxd_cli", command, *arguments]
        child = Child(f"outboxd {command}", program, self.folder / f"{command}.log", env=self.environment)
        self.children.append(self.enter_context(child))
        return child

    def serve(self, command: str, preferred_port: int = 0) -> int:
        """Starts a command that listens, and returns its port once it does."""
        port = free_port(preferred_port)
        self.start(command, "--host", HOST, "--port", str(port)).wait_until(lambda: is_listening(port))
        return port

    def check(self) -> None:
        for child in self.children:
            child.check()


def call_api(port: int, key: str, path: str, body: object = None, idempotency_key: str = "") -> tuple[int, Any]:
    """Sends a POST if there is a body, or else a GET. Returns the status and the parsed JSON."""
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", "Idempotency-Key": idempotency_key}
    with closing(http.client.HTTPConnection(HOST, port, timeout=30)) as api:
        api.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        response = api.getresponse()
        return response.status, json.load(response)
