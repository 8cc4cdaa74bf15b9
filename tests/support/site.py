"""A whole installation for one test: real api and worker processes, driven as their users drive them."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
from psycopg.rows import dict_row

from outboxd.auth.secrets import hash_secret, new_secret
from outboxd.services import streams
from outboxd.store.db import Database
from outboxd.store.identity import accounts, credentials
from outboxd_cli.local.ports import HOST, free_port
from tests.support import forking
from tests.support.proxy import Proxy
from tests.support.relay import Relay
from tests.support.services import new_database
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

SENDER = "desk@example.com"
NOTIFY = "team@example.com"
MESSAGE = {"to": "ada@example.org", "subject": "Hello", "text": "Your order has shipped."}
QUICK = {"retry_base_seconds": 0.05, "retry_cap_seconds": 0.2}


def new_key():
    return str(uuid.uuid4())


def as_environment(settings):
    """Settings as OUTBOXD_* variables. None leaves a setting out."""
    return {
        f"OUTBOXD_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in settings.items()
        if value is not None
    }


class Process:
    def __init__(self, arguments, environment, log_path, port=None, fork=False):
        self.log_path, self.port, self.url = log_path, port, f"http://{HOST}:{port}"
        self.popen = forking.start(arguments, environment, log_path, log_path, fork=fork)

    @property
    def output(self):
        return self.log_path.read_text()

    def events(self, name=None):
        lines = [json.loads(line) for line in self.output.splitlines(keepends=True) if line.endswith("}\n")]
        return [line for line in lines if name in (None, line["event"])]

    def wait_for(self, condition):
        def met():
            assert self.popen.poll() is None, self.output
            return condition()

        return wait_until(met)

    def answers(self, path="/healthz"):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(self.url + path, trust_env=False, verify=False).status_code == 200

    def stop(self):
        """Asks for a drain, and returns the exit code."""
        self.popen.terminate()
        return self.popen.wait(TIMEOUT_SECONDS)

    def kill(self):
        if self.popen.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # It may not have made its group yet.
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)


class Site:
    """It has an account, `acme`, whose key is `key`. Processes start only when a test asks for them."""

    fork = True

    def __init__(self, database_url, folder, **settings):
        self.database_url, self.folder = database_url, folder
        self.settings = {"database_url": database_url, **QUICK, **settings}
        self.database = Database(database_url)
        self.http = httpx.Client(trust_env=False, timeout=TIMEOUT_SECONDS, verify=False)
        self.processes = []
        self._api = self._sql = None
        self.key_id, self.key = self.add_account("acme", notify=[NOTIFY])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log_path.name}\n{process.output[-1500:]}")  # pytest shows it if the test failed.
        self.http.close()
        self.database.close()
        if self._sql:
            self._sql.close()

    def add_account(self, name, **settings):
        """Returns the ID and secret of its first key."""
        self.database.run(accounts.insert, name, SENDER)
        self.update_account(name, **settings)
        return self.add_key(name)

    def update_account(self, name="acme", **settings):
        self.database.run(accounts.update, name, settings)

    def add_stream(self, name, account="acme", **settings):
        self.database.run(streams.create, "test", account, name, settings)

    def add_key(self, account="acme", client="default", send_only=False, expires_at=None):
        """Goes straight to the store, so that the audit trail holds only what the test does."""
        secret, account_id = new_secret("obx"), self.database.run(accounts.get_by_name, account).id
        scope_id = self.database.run(credentials.ensure_scope, account_id, client)
        return self.database.run(
            credentials.insert_key, hash_secret(secret), scope_id, None, send_only, expires_at
        ), secret

    def environment(self, **settings):
        return os.environ | as_environment(self.settings | settings)

    def spawn(self, *arguments, port=None, **settings):
        log_path = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        self.processes.append(Process(arguments, self.environment(**settings), log_path, port, self.fork))
        return self.processes[-1]

    def start_server(self, command, *arguments, port=None, **settings):
        port = port or free_port()
        server = self.spawn(command, "--port", port, *arguments, port=port, **settings)
        server.wait_for(server.answers)
        return server

    def start_api(self, *arguments, **settings):
        """The first one started is the one that `post` and `get` use."""
        api = self.start_server("api", *arguments, **settings)
        self._api = self._api or api
        return api

    @property
    def api(self):
        return self._api or self.start_api()

    def start_worker(self, *arguments, wait=True, **settings):
        """Its `url` is that of its monitoring port."""
        port = free_port()
        worker = self.spawn("worker", "--metrics-port", port, *arguments, port=port, **settings)
        if wait:
            worker.wait_for(lambda: '"worker.started"' in worker.output)
        return worker

    def cli(self, *arguments, input="", check=True, **settings):
        with tempfile.TemporaryDirectory() as folder:
            stdin, stdout, stderr = (Path(folder, name) for name in ("in", "out", "err"))
            stdin.write_text(input)
            code = forking.start(arguments, self.environment(**settings), stdout, stderr, stdin, self.fork).wait()
            done = subprocess.CompletedProcess(arguments, code, stdout.read_text(), stderr.read_text())
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def cli_json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def request(self, method, path, *, bearer=None, url=None, headers=(), **options):
        headers = {"Authorization": f"Bearer {bearer or self.key}", **dict(headers)}
        return self.http.request(method, (url or self.api.url) + path, headers=headers, **options)

    def post(self, body=MESSAGE, key=None, headers=(), **options):
        """`body` is a document, or its exact bytes."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Idempotency-Key": key or new_key(), "Content-Type": "application/json", **dict(headers)}
        return self.request("POST", "/v1/messages", content=content, headers=headers, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def token(self, user="ada", bearer=None, **fields):
        """Mints a browser token."""
        response = self.request("POST", "/v1/tokens", json={"user": user} | fields, bearer=bearer)
        return response.raise_for_status().json()["token"]

    def send(self, bearer=None, **fields):
        """Posts a message, and returns its receipt."""
        response = self.post(MESSAGE | fields, bearer=bearer)
        assert response.status_code == 201, response.text
        return response.json()

    def send_many(self, count, bearer=None, **fields):
        """Each goes to its own recipient, user0@example.org and so on. Returns the receipts."""
        receipts = []
        for first in range(0, count, 500):
            messages = [
                MESSAGE | {"to": f"user{n}@example.org"} | fields for n in range(first, min(first + 500, count))
            ]
            items = [{"idempotency_key": new_key(), "message": message} for message in messages]
            response = self.request("POST", "/v1/messages/batch", json={"items": items}, bearer=bearer)
            receipts += [result["receipt"] for result in response.json()["results"]]
        return receipts

    def message(self, receipt, bearer=None):
        return self.get(f"/v1/messages/{receipt['id']}", bearer=bearer).raise_for_status().json()

    def wait_for_state(self, receipt, state, bearer=None):
        """Returns the message once it is in that state."""
        try:
            return wait_until(lambda: (now := self.message(receipt, bearer))["state"] == state and now)
        except AssertionError:
            raise AssertionError(f"Never {state}: {self.message(receipt, bearer)}") from None

    def wait_until_drained(self):
        wait_until(lambda: not self.count("outbox"))

    def connect(self, **options):
        return psycopg.connect(self.database_url, options="-c search_path=outboxd", row_factory=dict_row, **options)

    def sql(self, statement, *parameters):
        if self._sql is None or self._sql.closed:
            self._sql = self.connect(autocommit=True)
        cursor = self._sql.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None

    def count(self, rows, *parameters):
        """`rows` is what follows FROM, such as "attempts WHERE result = 'unknown'"."""
        return self.sql(f"SELECT count(*) FROM {rows}", *parameters)[0]["count"]

    def states(self):
        """How many messages have each stored outcome."""
        return {row["state"]: row["count"] for row in self.sql("SELECT state, count(*) FROM outcomes GROUP BY state")}


@pytest.fixture
def relay():
    with Relay() as server:
        yield server


@pytest.fixture
def database_link(database_url):
    """A proxy in front of Postgres."""
    with Proxy(urlsplit(database_url).port) as proxy:
        yield proxy


@pytest.fixture
def site(database_url, redis_url, relay, tmp_path):
    """Its workers send to `relay`, and retry quickly."""
    with Site(database_url, tmp_path, redis_url=redis_url, providers={"main": relay.settings()}) as running:
        yield running


@pytest.fixture(scope="module")
def open_site(postgres_url, migrated_template, tmp_path_factory):
    """A function that opens a site for all of a module's tests to share."""
    with contextlib.ExitStack() as stack:

        def open_site(**settings):
            url = stack.enter_context(new_database(postgres_url, migrated_template))
            return stack.enter_context(Site(url, tmp_path_factory.mktemp("site"), **settings))

        yield open_site
