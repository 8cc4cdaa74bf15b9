"""A stand-in for Docker's HTTP API on loopback. It records requests, and runs local servers in place of images."""

import contextlib
import json
import os
import re
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from outboxd_cli.local.mailpit import Mailpit
from outboxd_cli.local.ports import HOST
from outboxd_cli.local.postgres import Postgres
from outboxd_cli.local.valkey import Valkey
from tests.support.proxy import Proxy

CRASH_LOG = b"exec format error"


class DockerEngine:
    def __init__(self, home):
        self.pulled = []  # Image names.
        self.created = {}  # The body of each create request, by container ID.
        self.running = {}  # What to close when it is removed, by container ID.
        self.broken_images = set()  # Their containers exit at once.
        self._home = home
        self._http = ThreadingHTTPServer((HOST, 0), _Handler)
        self._http.engine = self

    def __enter__(self):
        self._ryuk = socket.create_server((HOST, 0))  # testcontainers only connects to it and writes a line.
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._ryuk.close()
        for container in self.running.values():
            container.close()

    def environment(self):
        """The whole environment for a client. It inherits no setting that could lead it to a real engine."""
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self._home),  # ~/.testcontainers.properties would override DOCKER_HOST.
            "DOCKER_HOST": f"tcp://{HOST}:{self._http.server_port}",
            "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
            "TESTCONTAINERS_DOCKER_SOCKET_OVERRIDE": str(self._home / "docker.sock"),
        }

    def answer(self, method, path, query, body):
        """Returns the status and the body of the reply."""
        match method, *path.split("/"):
            case "GET", "version":
                return 200, {"ApiVersion": "1.47"}
            case "GET", "images", *name, "json":
                image = "/".join(name)
                return (200, {"Id": image}) if image in self.pulled else (404, {"message": f"No such image: {image}"})
            case "POST", "images", "create":
                self.pulled.append(f"{query['fromImage']}:{query['tag']}")
                return 200, {}
            case "POST", "containers", "create":
                self.created[container_id := uuid.uuid4().hex] = body
                return 201, {"Id": container_id}
            case "POST", "containers", container_id, "start":
                self._start(self.created[container_id], self.running.setdefault(container_id, contextlib.ExitStack()))
                return 204, b""
            case "GET", "containers", container_id, "json":
                return 200, self._inspect(container_id)
            case "GET", "containers", _, "logs":
                return 200, b"\2\0\0\0" + len(CRASH_LOG).to_bytes(4) + CRASH_LOG
            case "DELETE", "containers", container_id:
                self.running.pop(container_id).close()
                return 204, b""
        return 501, {"message": f"The stand-in has no {method} /{path}"}

    def _inspect(self, container_id):
        exited = self.created[container_id]["Image"] in self.broken_images
        return {
            "Id": container_id,
            "Config": {"Tty": False},
            "State": {"Status": "exited" if exited else "running"},
            "NetworkSettings": {"Ports": {"8080/tcp": [{"HostPort": str(self._ryuk.getsockname()[1])}]}},  # Ryuk's.
        }

    def _start(self, request, stack):
        """As with Docker, the published ports accept connections at once, and drop them until the server is up."""
        if request["Image"] in self.broken_images or "ryuk" in request["Image"]:
            return
        server, ports = _local_server(request)
        stack.push(server)
        for inside, [binding] in request["HostConfig"]["PortBindings"].items():
            proxy = Proxy(ports[inside])
            proxy.port = int(binding["HostPort"])
            stack.enter_context(proxy)
        stack.enter_context(ThreadPoolExecutor(1)).submit(server.start)


def _local_server(request):
    """Returns the server that plays the requested image, and its port for each of the image's ports."""
    match request["Image"].partition(":")[0]:
        case "postgres":
            environment = dict(pair.split("=", 1) for pair in request["Env"])
            settings = dict(option.removeprefix("--").split("=") for option in request["Cmd"][1:])
            server = Postgres(settings=settings, password=environment["POSTGRES_PASSWORD"])
            return server, {"5432/tcp": server.port}
        case "redis":
            server = Valkey()
            return server, {"6379/tcp": server.port}
        case "axllent/mailpit":
            server = Mailpit()
            return server, {"8025/tcp": server.port, "1025/tcp": server.smtp_port}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path = re.sub(r"^/(v[\d.]+/)?", "", unquote(url.path))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, reply = self.server.engine.answer(self.command, path, dict(parse_qsl(url.query)), body)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
