"""Erasure and account deletion with real processes under deploy/roles.sql, and the limits on their two functions."""

import json
import smtplib

import psycopg
import pytest

from outboxd_cli.local.ports import HOST
from tests.deploy.as_role import command, execute
from tests.jobs.samples import MAILGUN_SECRET, mailgun_event
from tests.smtp.site import mail, start_smtp, submit
from tests.support.dump import tables_with
from tests.support.outbox import Outbox
from tests.support.relay import STORE_THEN_DROP
from tests.support.site import MESSAGE, Site, new_key
from tests.support.waiting import wait_until

ADDRESS = "Zoe.Quill@example.org"
ZOE = f"Zoe Quill <{ADDRESS}>"
AUDITED = "INSERT INTO audit (actor, action, detail) VALUES ('me', '{}', '{{\"deleted_account_id\": 1}}');"


def test_mail_by_every_way_in_is_erased(roles, relay, tmp_path):
    execute(roles.owner, command(roles.admin, "sources", "schema", "--table", "outboxd_outbox"))
    with Site(roles.owner, tmp_path, providers={"main": relay.settings()}) as site:
        site.start_worker("--no-jobs", database_url=roles.worker, wait=False)
        table = site.sql("SELECT schemaname || '.' || tablename AS name FROM pg_tables WHERE tablename ~ '^outboxd_'")
        api = site.start_api(
            database_url=roles.api,
            provider_events={"main": {"kind": "mailgun", "secret": MAILGUN_SECRET}},
            sources={"shop": {"database_url": roles.owner, "account": "acme", "table": table[0]["name"]}},
        )
        smtp = start_smtp(site, database_url=roles.api)
        command(roles.admin, "webhooks", "add", "acme", f"{api.url}/no-such-page")

        site.wait_for_state(sent := site.send(to=ZOE), "sent")
        site.sql(
            "INSERT INTO outboxd_outbox (key, message) VALUES (%s, %s)", ADDRESS, json.dumps(MESSAGE | {"cc": ZOE})
        )
        with smtplib.SMTP(HOST, smtp.smtp_port, "client.test") as client:
            client.login("", site.key)
            assert submit(client, mail(f"To: {ZOE}", f"Message-ID: <{ADDRESS}>"), ADDRESS).startswith("250")
            assert submit(client, mail(f"Reply-To: {ZOE}")).startswith("250")

        def ask_for_help(key=new_key()):  # noqa: B008
            token = site.token(ADDRESS, reply_to=ADDRESS)
            return site.post({"text": "Help"}, key=key, bearer=token).raise_for_status().json()

        asked = ask_for_help()
        wait_until(lambda: site.states() == {"sent": 5} and not site.count("outboxd_outbox"))
        relay.answer("dot", STORE_THEN_DROP, to=ADDRESS, times=1)
        site.wait_for_state(site.send(to=ZOE, if_unsure="hold"), "held")
        relay.answer("rcpt", f"550 5.1.1 <{ADDRESS.upper()}>: No such user", to=ADDRESS)
        site.wait_for_state(site.send(to=[ZOE, "carol@example.org"]), "partial")
        site.wait_for_state(site.send(to=ZOE), "failed")
        site.send(to=ZOE, send_at="2100-01-01T00:00:00Z")

        assert len(command(roles.admin, "export", "--recipient", ADDRESS, "--json")["messages"]) == 9
        command(roles.admin, "erase", "--recipient", ADDRESS.lower(), "--reason", f"{ZOE} asked", "--yes")
        complaint = mailgun_event("complained", {"notification_id": sent["notification_id"]}, ADDRESS)
        site.http.post(f"{api.url}/v1/events/main", content=complaint).raise_for_status()

        assert site.message(sent)["recipients"][0]["state"] == "complained"
        assert tables_with(roles.owner, "quill") == {}
        assert ask_for_help() == asked
        site.wait_for_state(site.send(to=ZOE), "failed")

        command(roles.admin, "accounts", "delete", "acme", "--yes")
        assert tables_with(roles.owner, "example.org", "example.com") == {}
        wait_until(lambda: site.post().status_code == 401)
        assert [process for process in site.processes if "quill" in process.output.lower()] == []


def test_the_functions_can_only_remove_and_only_in_an_audited_operation(roles, tmp_path):
    def redact(column, value):
        return f"SELECT redact('audit', '{json.dumps({'(0,1)': {column: json.dumps(value)}})}');"

    purge = "SELECT purge_account(1, 'audit', 'message_id', ARRAY(SELECT ctid FROM audit));"
    close = "UPDATE accounts SET deleted_at = now() WHERE id = 1;"
    with Outbox(roles.owner, tmp_path) as site:
        site.accept(bearer=site.add_account("other")[1])
        [entry] = site.sql("SELECT * FROM audit")

        for url, statements in [
            (roles.admin, redact("detail", None)),
            (roles.admin, close + purge),
            (roles.admin, AUDITED.format("account.delete") + purge),
            (roles.admin, AUDITED.format("person.erase") + "SELECT redact('operators', '{}')"),
            *((url, AUDITED.format("person.erase") + redact("detail", None)) for url in (roles.api, roles.worker)),
            *((url, "SELECT purge_account(1, '', '', '{}')") for url in (roles.api, roles.worker)),
        ]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                execute(url, statements)
        for statements in (redact("detail", {"request_id": "forged"}), redact("actor", "[erased]")):
            execute(roles.admin, AUDITED.format("person.erase") + statements)
        execute(roles.admin, AUDITED.format("account.delete") + close + purge)

        assert site.sql("SELECT * FROM audit WHERE id = 1") == [entry]
