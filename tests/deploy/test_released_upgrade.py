"""The real first release fills a database, and goes on running while the changelog's steps upgrade it."""

import contextlib
import re
import threading
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.jobs.receiver import Receiver
from tests.jobs.steps import finish, subscribe
from tests.support.relay import STORE_THEN_DROP, Hold, Store
from tests.support.releases import BEFORE_STREAMS, FIRST_RELEASE, unpack
from tests.support.resend import Answer
from tests.support.site import MESSAGE, SENDER, Site
from tests.support.waiting import wait_until

pytestmark = pytest.mark.needs("git history")

ROOT = Path(__file__).parents[2]
REFUSED_SENDER = "refused@example.com"
PARKED = 7  # The first release pauses a sender at its fifth refusal.
CONTENT = {
    "subject": "Grüße ✉",
    "html": "<p>Grüße</p>",
    "metadata": {"order": "né 7"},
    "attachments": [{"filename": "é.pdf", "content": "JVBERi0="}],
}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """By commit: the folder that holds it, and its PYTHONPATH."""
    folders = {commit: tmp_path_factory.mktemp(commit) for commit in (FIRST_RELEASE, BEFORE_STREAMS)}
    return {commit: (folder, unpack(commit, folder)) for commit, folder in folders.items()}


class Installation(Site):
    """Its processes are of the version that `python_path` holds, or of this one if that is None."""

    def __init__(self, python_path, *arguments, **settings):
        self.python_path, self.posted = python_path, {}
        super().__init__(*arguments, **settings)

    def environment(self, **settings):
        return super().environment(**settings) | ({"PYTHONPATH": self.python_path} if self.python_path else {})

    def add_account(self, name, **settings):
        self.cli("migrate")
        self.cli("accounts", "create", name, "--from", SENDER, "--allow-from", "example.com")
        return None, re.search(r"obx_\S+", self.cli("keys", "create", name).stdout)[0]

    def send_to(self, name, url=None, **fields):
        """Post a message to NAME@example.org, and keep its body and receipt under that name."""
        body = MESSAGE | CONTENT | {"to": f"{name}@example.org"} | fields
        self.posted[name] = body, self.post(body, f"upgrade-test-key-{name}", url=url).raise_for_status().json()
        return self.posted[name][1]

    def views(self, names, **options):
        return {name: self.get(f"/v1/messages/{self.posted[name][1]['id']}", **options).json() for name in names}


@contextlib.contextmanager
def database_roles(site):
    """Yield the API's role, and a function that runs a version's roles.sql. Roles span a server, hence the prefix."""
    prefix = f"test_{uuid.uuid4().hex}_"

    def grant(folder):
        site.sql(re.sub(r"outboxd_(?=api|worker|admin)", prefix, (folder / "deploy/roles.sql").read_text()))

    try:
        yield f"{prefix}api", grant
    finally:
        for role in site.sql("SELECT rolname FROM pg_roles WHERE starts_with(rolname, %s)", prefix):
            site.sql(f"DROP OWNED BY {role['rolname']}; DROP ROLE {role['rolname']}")


@contextlib.contextmanager
def posting_throughout(site):
    """Yield a list that grows by a receipt for each post. Any answer but 201 fails the test."""
    receipts, stop = [], threading.Event()

    def post():
        while not stop.wait(0.01):
            receipts.append(site.send())

    with ThreadPoolExecutor() as threads:
        posting = threads.submit(post)
        try:
            yield receipts
            so_far = len(receipts)
            wait_until(lambda: posting.done() or len(receipts) > so_far + 2)
        finally:
            stop.set()
        posting.result()


def finish_some_mail(site, relay):
    """Return the state of each message, by name."""
    relay.answer("rcpt", "550 5.1.1 No such user", to="failed@example.org")
    relay.answer("rcpt", "550 5.1.1 No such user", to="gone@example.org")
    relay.answer("dot", STORE_THEN_DROP, to="held@example.org")
    site.request("POST", "/v1/suppressions", json={"address": "suppressed@example.org"}).raise_for_status()
    site.request("POST", f"/v1/messages/{site.send_to('cancelled')['id']}/cancel").raise_for_status()
    site.request("DELETE", f"/v1/messages/{site.send_to('erased')['id']}").raise_for_status()
    site.send_to("expired", expires_in=0.001)
    site.send_to("held", if_unsure="hold")
    site.send_to("partial", cc="gone@example.org")
    for name in ("sent", "failed", "suppressed"):
        site.send_to(name)
    worker = site.start_worker(providers={"main": relay.settings(dedupe_header=None, dedupe_seconds=None)})
    site.wait_until_drained()
    assert worker.stop() == 0
    return {name: name for name in site.posted} | {"erased": "cancelled", "suppressed": "failed"}


def leave_some_mail_waiting(site, relay, tried):
    """Return the worker, which is still running, and the state of each message but the parked ones."""
    relay.answer("dot", "451 4.3.0 Try later", to="retrying@example.org")
    relay.answer("dot", STORE_THEN_DROP, to="pinned@example.org")
    relay.answer("dot", Store(hold := Hold()), to="sending@example.org")
    earlier = relay.script
    relay.script = lambda step: "550 5.7.1 Sender refused" if step.sender == REFUSED_SENDER else earlier(step)
    record_bytes(relay, tried)
    worker = site.start_worker(retry_base_seconds=1e6, retry_cap_seconds=1e6)
    site.send_to("queued", send_at=(datetime.now(UTC) + timedelta(days=1)).isoformat())
    for name in ("retrying", "pinned"):
        site.wait_for_state(site.send_to(name), "retrying")
    for number in range(PARKED):
        site.send_to(f"parked-{number}", **{"from": REFUSED_SENDER})
    wait_until(lambda: site.count("outbox WHERE status = 'parked'"))
    site.send_to("sending")
    wait_until(hold.reached.is_set)
    assert site.count("outbox WHERE pinned_to = 'main'") == 1
    return worker, {"queued": "queued", "retrying": "retrying", "pinned": "retrying", "sending": "sending"}


def record_bytes(relay, tried):
    script = relay.script

    def recording(step):
        if step.stage == "dot":
            tried[step.notification_id].append(step.raw)
        return script(step) if script else None

    relay.script = recording


def test_all_that_the_first_release_stored_carries_on(releases, empty_database_url, relay, tmp_path):
    (folder, python_path), tried = releases[FIRST_RELEASE], defaultdict(list)
    relay.dedupe_header, relay.dedupe_seconds = "X-Dedupe-Key", 10_000_000
    site = Installation(python_path, empty_database_url, tmp_path, providers={"main": relay.settings()})
    with Receiver() as receiver, site, database_roles(site) as (api_role, grant):
        grant(folder)
        old_api = site.start_api(database_url=f"{empty_database_url}?options=-crole%3D{api_role}")
        receiver.answer("request", Answer(500))
        site.cli("webhooks", "add", "acme", receiver.url)
        states = finish_some_mail(site, relay)
        forgotten_worker, waiting = leave_some_mail_waiting(site, relay, tried)
        states |= waiting
        before, suppressions = site.views(states), site.get("/v1/suppressions").json()["suppressions"]
        assert {name: view["state"] for name, view in before.items()} == states
        webhooks = {str(row["id"]): row["payload"] for row in site.sql("SELECT id, payload FROM webhook_events")}
        assert len(webhooks) == site.count("webhook_events WHERE state = 'pending'") > 5
        parked = site.sql(
            "SELECT notification_id::text FROM messages JOIN outbox ON message_id = id WHERE sender = %s",
            REFUSED_SENDER,
        )

        site.python_path = None
        with posting_throughout(site) as meanwhile:
            site.cli("migrate")
            grant(ROOT)
            assert forgotten_worker.popen.wait() == 1
            new_api = site.start_api()

        after = site.views(states, url=new_api.url)
        for name, view in before.items():
            assert {field: after[name][field] for field in view} == view
            assert site.cli_json("explain", view["id"])["state"] == states[name]
        for api in (old_api, new_api):
            for name, (body, receipt) in list(site.posted.items()):
                assert site.send_to(name, api.url, **body) == receipt
        kept = site.get("/v1/suppressions", url=new_api.url).json()["suppressions"]
        assert len(kept) == 3
        assert all(new.items() >= old.items() for old, new in zip(suppressions, kept, strict=True))

        relay.script = receiver.script = None
        record_bytes(relay, tried)
        receiver.requests.clear()
        site.sql("UPDATE outbox SET due_at = now() WHERE status = 'waiting' AND deferrals + unknowns > 0")
        site.sql("UPDATE outbox SET lease_until = now() WHERE status = 'leased'")
        site.sql("UPDATE webhook_events SET due_at = now(); UPDATE jobs SET due_at = now()")
        site.start_worker(lease_seconds=3)
        wait_until(lambda: site.count("outbox") == 1 and not site.count("webhook_events WHERE state = 'pending'"))

        ids = {name: receipt["notification_id"] for name, (_, receipt) in site.posted.items()}
        arrived = ["sent", "partial", "held", "retrying", "pinned", "sending"]
        expected = [ids[name] for name in arrived] + [one["notification_id"] for one in (*parked, *meanwhile)]
        assert relay.copies_by_id() == dict.fromkeys(expected, 1)
        for name in ("retrying", "pinned", "sending"):
            assert len(tried[ids[name]]) > len(set(tried[ids[name]])) == 1
        assert {request.id: request.body.decode() for request in receiver.requests}.items() >= webhooks.items()


@pytest.mark.parametrize("commit", [FIRST_RELEASE, BEFORE_STREAMS])
def test_an_earlier_api_accepts_and_earlier_workers_and_jobs_stop_having_done_nothing(releases, commit, outbox, relay):
    def stored():
        tables = ("outbox", "outcomes", "contents", "attempts", "webhook_events", "jobs")
        return [outbox.sql(f"SELECT * FROM {table} ORDER BY 1") for table in tables]

    with Receiver() as receiver:
        subscribe(outbox, receiver.url)
        finish(outbox)
        outbox.accept()
        before, environment = stored(), outbox.environment
        outbox.settings |= {"providers": {"main": relay.settings()}, "content_seconds": 0.01, "history_seconds": 0.01}
        outbox.environment = lambda **settings: environment(**settings) | {"PYTHONPATH": releases[commit][1]}

        processes = [outbox.start_worker(wait=False), outbox.spawn("jobs")]
        outbox.start_api()
        assert [process.popen.wait() for process in processes] == [1, 1]
        assert all(process.events("loop.died") for process in processes)
        assert (stored(), relay.copies, receiver.requests) == (before, [], [])
        outbox.send()
