"""Runs examples/ as its README says, through a real API and worker to a relay."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import psycopg
import pytest

from outboxd.delivery.webhook_events import WebhookType
from outboxd.services import webhooks
from outboxd.store.sources import ddl
from outboxd_cli.local.ports import HOST, free_port
from outboxd_client import key_from_name
from tests.support.relay import Relay
from tests.support.services import new_database
from tests.support.site import SENDER, Site
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
MANAGE = [sys.executable, ROOT / "examples/django/manage.py"]


class Stage:
    """outboxd, and the examples' database as its source."""

    def __init__(self, site, relay, database_url):
        self.site, self.relay, self.database_url = site, relay, database_url
        self.environment = os.environ | {"DATABASE_URL": database_url, "MAIL_FROM": SENDER}
        self.environment |= {"API_URL": site.api.url, "API_KEY": site.key}

    def run(self, *command, status=0, cwd=None):
        done = subprocess.run(command, env=self.environment, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    @contextlib.contextmanager
    def receiver(self, *command, url):
        """Runs a server that gets the webhooks. Yields a function that returns its output."""
        endpoint = self.site.database.run(webhooks.add, "test", "acme", url, [WebhookType.SENT])
        environment = self.environment | {"WEBHOOK_SECRET": endpoint.secret}
        log = self.site.folder / f"receiver-{httpx.URL(url).port}.log"
        with (
            log.open("w") as output,
            subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
        ):
            try:
                wait_until(lambda: server.poll() is not None or answers(url))
                assert server.poll() is None, log.read_text()
                yield log.read_text
            finally:
                server.kill()

    def mail_to(self, address, count=1):
        def arrived():
            copies = [copy for copy in self.relay.copies if copy.recipients == [address]]
            return len(copies) >= count and copies

        return wait_until(arrived)

    def keys_for(self, address):
        """The key of each message to this address, once the table is empty."""
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            wait_until(lambda: not connection.execute("SELECT FROM outboxd_outbox WHERE problem IS NULL").fetchall())
            assert connection.execute("SELECT problem FROM outboxd_outbox").fetchall() == []
        return [message["idempotency_key"] for message in self.messages_to(address)]

    def messages_to(self, address):
        return self.site.get("/v1/messages", params={"recipient": address}).json()["messages"]


def answers(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False)


@pytest.fixture(scope="module")
def stage(postgres_url, migrated_template, tmp_path_factory):
    with new_database(postgres_url, migrated_template) as url, new_database(postgres_url) as shop_url, Relay() as relay:
        with psycopg.connect(shop_url) as connection:
            connection.execute(ddl.create_table("outboxd_outbox"))
        sources = {"shop": {"database_url": shop_url, "account": "acme", "client": "default"}}
        with Site(url, tmp_path_factory.mktemp("site"), providers={"main": relay.settings()}, sources=sources) as site:
            site.start_worker(wait=False)
            yield Stage(site, relay, shop_url)


def submit(browser, url, **fields):
    form = browser.get(url)
    fields["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
    return browser.post(form.url, data=fields).raise_for_status()


def test_django_welcomes_a_user_resets_their_password_and_hears_of_it(stage):
    stage.run(*MANAGE, "migrate")
    assert "Rolled back" in stage.run(*MANAGE, "sign_up", "ada@example.org", "--fail", status=1)
    stage.run(*MANAGE, "sign_up", "ada@example.org")
    assert stage.keys_for("ada@example.org") == [key_from_name("welcome/2")]
    (welcome,) = stage.mail_to("ada@example.org")
    assert (welcome.sender, welcome.message["Subject"]) == (SENDER, "Welcome")

    address = f"{HOST}:{free_port()}"
    with (
        stage.receiver(*MANAGE, "runserver", "--noreload", address, url=f"http://{address}/hooks/mail") as output,
        httpx.Client(follow_redirects=True, trust_env=False, verify=False, timeout=30) as browser,
    ):
        submit(browser, f"http://{address}/accounts/password_reset/", email="ada@example.org")
        reset = stage.mail_to("ada@example.org", 2)[1]
        assert b"\n" not in reset.raw.replace(b"\r\n", b"")
        link = re.search(r"http://\S+/reset/\S+", reset.message.get_content())[0]
        done = submit(browser, link, new_password1="a new password", new_password2="a new password")
        assert done.url.path == "/accounts/reset/done/"
        wait_until(lambda: "email.sent ada@example.org" in output())

    message = stage.messages_to("ada@example.org")[0]
    assert (message["sensitive"], message["priority"], bool(message["erased_at"])) == (True, "high", True)
    lifetime = datetime.fromisoformat(message["expires_at"]) - datetime.fromisoformat(message["accepted_at"])
    assert timedelta(days=3, minutes=-1) < lifetime <= timedelta(days=3, seconds=1)


def test_django_sending_again_under_a_key_makes_no_second_mail(stage):
    script = """
from django.core.mail import send_mail
from outboxd_client.django import mail_options
for _ in range(2):
    with mail_options(key="digest/7"):
        send_mail("Grüße", "Schön.", None, ["Jo <jo@example.org>"], html_message="<p>Schön.</p>")
"""
    stage.run(*MANAGE, "shell", "--command", script)
    assert stage.keys_for("jo@example.org") == [key_from_name("digest/7")]
    (copy,) = stage.mail_to("jo@example.org")
    assert (copy.message["Subject"], copy.message.get_body().get_content().strip()) == ("Grüße", "<p>Schön.</p>")


def test_sqlalchemy_mails_only_the_order_that_commits(stage):
    command = [sys.executable, ROOT / "examples/sqlalchemy/place_order.py", "grace@example.org"]
    assert "Rolled back" in stage.run(*command, "--fail", status=1)
    stage.run(*command)
    assert stage.keys_for("grace@example.org") == [key_from_name("order:2")]
    assert [copy.message["Subject"] for copy in stage.mail_to("grace@example.org")] == ["Order 2"]


@pytest.mark.needs("node", "npm")
def test_node_installs_from_the_checkout_sends_once_and_hears_of_it(stage, tmp_path):
    for part in ("javascript", "examples/node"):
        shutil.copytree(ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("node_modules", "drafts"))
    folder, port = tmp_path / "examples/node", free_port()
    stage.run("npm", "install", "--offline", "--no-audit", cwd=folder)

    with stage.receiver("node", folder / "receive.js", str(port), url=f"http://{HOST}:{port}/") as output:
        first, again = (stage.run("node", "send.js", "alan@example.org", "1042", cwd=folder) for _ in range(2))
        wait_until(lambda: "email.sent alan@example.org" in output())
    assert again == first.replace("Accepted", "Already accepted") != first
    (copy,) = stage.mail_to("alan@example.org")
    assert [part.get_filename() for part in copy.message.iter_attachments()] == ["invoice.csv"]
