"""What a person does in the console, and a reverse proxy to put it behind."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from outboxd_cli.local.ports import HOST


def sign_in(page):
    page.locator("input[name=key]:focus").wait_for()
    page.keyboard.insert_text(page.key)
    page.keyboard.press("Enter")


def double_click_across_pages(page, button):
    """The second click comes after the next page has loaded, as it does with a quick server."""
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    with page.expect_navigation():
        page.mouse.click(*place)
    page.mouse.click(*place)


@contextlib.contextmanager
def reverse_proxy(upstream, prefix):
    """Strips the prefix and rewrites nothing else, as nginx does. Yields its URL and the paths outside the prefix."""
    strays = []

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                strays.append(self.path)
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(http.client.HTTPConnection(urlsplit(upstream).netloc)) as server:
                server.request(self.command, self.path.removeprefix(prefix), body, dict(self.headers))
                response = server.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                return self.wfile.write(response.read())

        do_GET = do_POST = forward

    with ThreadingHTTPServer((HOST, 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://{HOST}:{proxy.server_port}{prefix}", strays
        finally:
            proxy.shutdown()
