"""A loopback HTTP server that answers from a script, for replies that outboxd itself never gives."""

import contextlib
import json
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from types import SimpleNamespace

STATIC = files("outboxd_api.public") / "static"
RECEIPT = {"id": "message-1", "notification_id": "note-1", "accepted_at": "2030-01-01T00:00:00Z", "outcome": "accepted"}


def reply(status, body, headers=None):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()

    def write(handler):
        handler.send_response_only(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(content)

    return write


def problem(status, code, outcome, headers=None, **more):
    return reply(status, {"code": code, "detail": "Scripted.", "outcome": outcome, **more}, headers)


def trickle(opening):
    """Never finishes, yet is never silent for long enough to trip a read timeout."""

    def write(handler):
        handler.wfile.write(opening)
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(b"x")

    return write


def silence(handler):
    handler.server.closing.wait()


ACCEPTED = reply(201, RECEIPT)
UNAVAILABLE = problem(503, "UNAVAILABLE", "outcome_unconfirmed")
UNAUTHORIZED = problem(401, "UNAUTHORIZED", "rejected")


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory=str(STATIC.parent))

    def translate_path(self, path):
        _, is_client, name = path.partition("/static/client/")
        return str(files("outboxd_browser") / name) if is_client else super().translate_path(path)

    def do_GET(self):
        if self.path.startswith("/v1/"):
            self.do_POST()
        else:
            super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        request.at = time.monotonic()
        self.server.requests.append(request)
        script = self.server.script
        with contextlib.suppress(ConnectionError):
            (script.pop(0) if len(script) > 1 else script[0])(self)

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """Gives the replies in `script` in turn, and repeats the last."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = [ACCEPTED]
        self.requests = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
