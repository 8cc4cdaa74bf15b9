"""An installation with `outboxd smtp`, which demands STARTTLS, and the ways in which tests talk to it."""

import smtplib
import ssl
import uuid

from outboxd_cli.local.ports import HOST, free_port
from tests.support.relay import authority, ca_file
from tests.support.site import SENDER
from tests.support.waiting import wait_until


def start_smtp(site, *arguments, **settings):
    """The process's `url` is that of its monitoring port, and `smtp_port` takes the mail."""
    port, metrics_port = free_port(), free_port()
    server = site.spawn(
        "smtp", "--port", port, "--metrics-port", metrics_port, *arguments, port=metrics_port, **settings
    )
    server.smtp_port = port
    server.wait_for(server.answers)
    return server


def certificate(folder):
    path = folder / "server.pem"
    authority()[0].issue_cert(HOST, "localhost").private_key_and_cert_chain_pem.write_to_path(path)
    return path


def trusting():
    return ssl.create_default_context(cafile=ca_file())


def new_address():
    return f"{uuid.uuid4().hex}@example.org"


def mail(*headers, body=b"Hello.\r\n"):
    return "".join(f"{line}\r\n" for line in (f"From: {SENDER}", *headers, "")).encode() + body


def submit(client, data, to="ada@example.org", sender=SENDER):
    """Returns the reply to the final dot, as one line."""
    assert (client.mail(sender)[0], client.rcpt(to)[0]) == (250, 250)
    code, text = client.data(data)
    return f"{code} {text.decode()}"


class SmtpSite:
    def __init__(self, site, relay):
        self.site, self.relay = site, relay
        self.server = start_smtp(site, "--tls-cert", certificate(site.folder))
        self.port = self.server.smtp_port

    def connect(self, port=None):
        client = smtplib.SMTP(HOST, port or self.port, "client.test", timeout=30)
        client.starttls(context=trusting())
        client.ehlo()
        return client

    def log_in(self, key=None):
        client = self.connect()
        client.login("anyone", key or self.site.key)
        return client

    def copy_for(self, address):
        [copy] = wait_until(lambda: [copy for copy in self.relay.copies if address in copy.recipients])
        return copy

    def messages_for(self, address):
        return self.site.count("messages WHERE %s = ANY(addresses)", address)
