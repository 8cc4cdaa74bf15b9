"""deploy/roles.sql: each process works under its role, and can do no more than it must."""

import smtplib
from urllib.parse import urlsplit

import psycopg
import pytest

from outboxd.auth.signatures import new_secret
from outboxd.auth.unsubscribe_tokens import Subscription, seal
from outboxd.config.issuers import SsoSettings
from outboxd.services import oauth_clients, sso
from outboxd.services.access_tokens import Grant, credentials_of
from outboxd.services.authenticate import authorize
from outboxd.services.oauth_clients import OAuthClientDefinition
from outboxd.store.db import Database, commit_probe
from outboxd_cli.local.ports import HOST
from tests.deploy.as_role import command, execute
from tests.jobs.samples import DEAD, MAILGUN_SECRET, mailgun_event
from tests.smtp.site import mail, start_smtp, submit
from tests.support.relay import STORE_THEN_DROP
from tests.support.site import Site, new_key
from tests.support.waiting import wait_until

NOBODY_MAY = [
    "UPDATE receipts SET message_id = gen_random_uuid()",
    "UPDATE receipts SET expires_at = now()",
    "DELETE FROM receipts",
    "UPDATE audit SET actor = 'someone else'",
    "TRUNCATE audit",
    "UPDATE contents SET document = ''",
    "UPDATE messages SET addresses = '{}'",
    "UPDATE attempts SET result = 'sent'",
    "UPDATE credentials SET scope_id = 1",
    "UPDATE credentials SET secret_hash = ''",
    "UPDATE webhook_endpoints SET account_id = 1",
    "UPDATE operators SET role = 'admin'",
    "DROP TABLE outbox",
    "CREATE TABLE mine ()",
]
FORBIDDEN = {
    "api": [
        "UPDATE receipts SET fingerprint = NULL",
        "DELETE FROM audit",
        "UPDATE credentials SET revoked_at = NULL",
        "UPDATE accounts SET allowed_senders = '{}'",
        "UPDATE credentials SET expires_at = NULL",
        "SELECT document FROM contents",
        "SELECT secret FROM webhook_endpoints",
        "INSERT INTO oauth_clients DEFAULT VALUES",
        "INSERT INTO sso_sessions DEFAULT VALUES",
        "SELECT * FROM operators",
    ],
    "worker": [
        "INSERT INTO credentials DEFAULT VALUES",
        "INSERT INTO messages DEFAULT VALUES",
        "UPDATE providers SET paused_at = NULL",
        "UPDATE webhook_endpoints SET public_only = false",
        "SELECT * FROM operators",
    ],
    "admin": ["UPDATE receipts SET fingerprint = NULL", "DELETE FROM audit", "DELETE FROM attempts"],
}


def test_every_table_has_a_decision_and_a_new_one_without_stops_the_script(roles):
    execute(roles.owner, roles.script)
    execute(roles.owner, "CREATE TABLE forgotten ()")
    with pytest.raises(psycopg.errors.RaiseException, match="no decision for: forgotten"):
        execute(roles.owner, roles.script)


def test_no_role_can_rewrite_the_record_or_do_anothers_work(roles):
    allowed = []
    for role, statements in FORBIDDEN.items():
        for statement in NOBODY_MAY + statements:
            try:
                execute(getattr(roles, role), statement)
            except psycopg.errors.InsufficientPrivilege:
                continue
            allowed.append((role, statement))
    assert allowed == []


def test_a_source_in_the_same_database_works_under_the_roles(roles, tmp_path):
    execute(roles.owner, command(roles.admin, "sources", "schema", "--table", "public.outboxd_outbox"))
    execute(roles.owner, f"GRANT SELECT, UPDATE, DELETE ON public.outboxd_outbox TO {urlsplit(roles.api).username}")
    execute(roles.owner, """INSERT INTO public.outboxd_outbox (message) VALUES ('{"text": "Hello"}'), ('')""")
    with Site(roles.owner, tmp_path) as site:
        api = site.start_api(database_url=roles.api, sources={"shop": {"database_url": roles.api, "account": "acme"}})
        wait_until(lambda: site.count("messages") and site.count("sources WHERE rejected = 1"))
        api.kill()
    assert command(roles.admin, "sources", "list", "--json")[0]["rejected"] == 1
    command(roles.admin, "sources", "forget", "shop")


def test_oauth_and_single_sign_on_work_under_the_roles(roles, tmp_path):
    issuer = {"issuer": f"http://{HOST}", "client_id": "console", "console_url": f"http://{HOST}"}  # Never fetched.
    settings = SsoSettings(**issuer, admin_groups=["ops"])
    with Site(roles.owner, tmp_path), Database(roles.admin) as admin, Database(roles.api) as api:
        for wanted in ({}, {"send_only": True, "enabled": False}, {"client": "web", "enabled": True}):
            admin.run(oauth_clients.put, "test", "acme", "shop", OAuthClientDefinition(**wanted))
        own, users = api.run(credentials_of, [Grant("shop", sub, 4e9, None) for sub in ("shop", "ada")]).values()
        assert [api.run(authorize, one.secret_hash).user for one in (own, users)] == ["", "ada"]
        admin.run(oauth_clients.remove, "test", "acme", "shop")
        session = admin.run(sso.sign_in, settings, {"sub": "ada", "groups": ["ops"]})
        assert admin.run(sso.operator_of, settings, session).may_provision
        admin.run(sso.revoke_sessions, "test", "ada")


def provision(site, url, key):
    def call(method, path, **body):
        site.request(method, f"/v1/accounts/spare{path}", url=url, bearer=key, json=body).raise_for_status()

    for number in (1, 2):  # The first round creates, and the second changes.
        call("PUT", "", sender="desk@example.com", daily_quota=number)
        call("PUT", "/keys/web", expires_at=f"210{number}-01-01T00:00:00Z")
        call("PUT", "/webhooks/crm", url=f"http://{HOST}:9/{number}", enabled=number == 2, secret=new_secret())
    call("POST", "/webhooks/crm/replay")
    for path in ("/keys/web", "/webhooks/crm"):
        call("GET", path)
        call("DELETE", path)


def test_each_process_does_its_work_under_its_role(roles, relay, redis_url, tmp_path):
    providers = {"main": relay.settings(rate_per_second=1000)}
    with Site(roles.owner, tmp_path, redis_url=redis_url, providers=providers) as site:
        worker = site.start_worker(database_url=roles.worker, wait=False)
        api = site.start_api(
            database_url=roles.api, provider_events={"main": {"kind": "mailgun", "secret": MAILGUN_SECRET}}
        )
        admin = site.start_server("admin", database_url=roles.admin, webhook_allowed_networks=HOST)

        for url in (roles.api, roles.worker, roles.admin):
            with Database(url) as database:
                database.run(commit_probe.probe)

        command(roles.admin, "accounts", "create", "shop", "--from", "desk@example.com", "--notify", "us@example.com")
        site.update_account("shop", daily_quota=100)
        key = command(roles.admin, "keys", "create", "shop", "--json")
        site.key = key["key"]
        command(roles.admin, "webhooks", "add", "shop", f"{api.url}/no-such-page")
        operator = command(roles.admin, "operators", "create", "ada", "--role", "admin", "--json")["key"]
        provision(site, admin.url, operator)

        relay.answer("rcpt", "550 5.1.1 No such user", to="gone@example.org")
        relay.answer("dot", STORE_THEN_DROP, to="unsure@example.org", times=1)
        site.wait_for_state(sent := site.send(sensitive=True), "sent")
        smtp = start_smtp(site, database_url=roles.api)
        with smtplib.SMTP(HOST, smtp.smtp_port, "client.test") as client:
            client.login("", site.key)
            assert submit(client, mail("Message-ID: <own@shop.test>")).startswith("250")
        site.wait_for_state(site.send(to="gone@example.org"), "failed")
        site.wait_for_state(held := site.send(to="unsure@example.org", if_unsure="hold"), "held")
        later = site.send(send_at="2100-01-01T00:00:00Z")
        token = site.token("bob")
        for _ in range(2):
            site.post({"text": "Help"}, key=new_key(), bearer=token).raise_for_status()
        site.request("POST", f"/v1/messages/{later['id']}/cancel").raise_for_status()
        site.request("DELETE", f"/v1/messages/{later['id']}").raise_for_status()
        site.request("DELETE", "/v1/suppressions/gone@example.org").raise_for_status()
        site.get("/v1/messages").raise_for_status()
        wait_until(lambda: site.count("webhook_events WHERE attempts > 0"))

        command(roles.admin, "pause", "main", "--reason", "A test")
        command(roles.admin, "replay", held["id"], "--allow-duplicates", "--rate", "9", "--reason", "A test", "--yes")
        command(roles.admin, "resume", "main")
        site.wait_for_state(held, "sent")
        failure = {"severity": "permanent", "delivery-status": {"message": DEAD}}
        bounce = mailgun_event("failed", {"notification_id": held["notification_id"]}, "unsure@example.org", **failure)
        site.http.post(f"{api.url}/v1/events/main", content=bounce).raise_for_status()
        [row] = site.sql("SELECT id, namespace::text FROM accounts WHERE name = 'shop'")
        link = seal(Subscription(row["id"], "digest", "ada@example.org", sent["id"]), row["namespace"])
        site.http.post(f"{api.url}/unsubscribe/{link}").raise_for_status()
        for path in ("status", "stats", "messages", f"messages/{sent['id']}", "audit", "runs"):
            site.get(f"/v1/{path}", url=admin.url, bearer=operator).raise_for_status()
        command(roles.admin, "keys", "revoke", key["id"])

        site.wait_until_drained()
        assert [process.stop() for process in (worker, api, admin)] == [0, 0, 0]
        site.sql("UPDATE receipts SET expires_at = now()")
        pruned = command(roles.worker, "prune", "--json", content_seconds=0.001, history_seconds=0.001)
        assert (pruned["receipts"], pruned["histories"]) == (7, 7)
        assert [event for process in site.processes for event in process.events() if event["level"] == "error"] == []
