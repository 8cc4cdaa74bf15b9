"""Migrating, accounts, keys, and refusing to start."""

import subprocess
import sys
import uuid
from importlib.metadata import version

import pytest
from alembic.script import ScriptDirectory

import outboxd_migrations
from outboxd.store.db import schema
from tests.support.site import Process, as_environment


@pytest.fixture
def outboxd(tmp_path):
    """Starts a command that has only the given settings."""

    def start(*arguments, **settings):
        return Process(arguments, as_environment(settings), tmp_path / f"{uuid.uuid4()}.log", fork=True)

    return start


def finish(process):
    return process.popen.wait(), process.output


def test_five_migrators_at_once_all_succeed(outboxd, empty_database_url):
    migrators = [outboxd("migrate", database_url=empty_database_url) for _ in range(5)]
    assert [finish(one) for one in migrators] == [(0, f"The schema is at revision {schema.REVISION}.\n")] * 5


def test_the_version_needs_no_settings():
    shown = subprocess.check_output([sys.executable, "-m", "outboxd_cli", "--version"], env={}, text=True)
    assert shown == f"outboxd {version('outboxd')}\n"


def test_the_revision_that_the_code_needs_is_the_newest():
    assert ScriptDirectory(outboxd_migrations.__path__[0]).get_current_head() == schema.REVISION


@pytest.mark.parametrize("command", ["api", "worker"])
def test_a_schema_that_is_behind_is_refused_with_the_fix(outboxd, empty_database_url, command):
    code, output = finish(outboxd(command, database_url=empty_database_url))
    assert (code, output.count("\n")) == (1, 1)
    assert "Run `outboxd migrate`" in output


def test_a_schema_that_is_ahead_is_left_alone_and_used(site):
    site.sql("UPDATE alembic_version SET version_num = '9999'")
    site.sql("ALTER TABLE outbox ADD COLUMN later int; ALTER TABLE messages ADD COLUMN later int")
    assert "9999" in site.cli("migrate").stdout
    site.start_worker()
    site.wait_for_state(site.send(), "sent")


def test_an_unreachable_database_gives_one_line_without_its_password(outboxd):
    code, output = finish(outboxd("migrate", database_url="postgres://me:marker@127.0.0.1:1/mail"))
    assert (code, output.count("\n")) == (1, 1)
    assert "database_url" in output
    assert "marker" not in output


def test_a_worker_with_no_provider_and_a_busy_port_each_name_their_cause(site):
    assert "providers" in site.cli("worker", providers=None, check=False).stderr
    assert "Address already in use" in site.cli("api", "--port", site.api.port, check=False).stderr


def test_accounts_are_created_listed_and_updated_in_part(site):
    options = ["--from", " Shop <Hi@Shop.Example> ", "--notify", "a@example.org", "--daily-quota", "5"]
    options += ["--allow-from", "@Bücher.example", "--cors-origin", "HTTPS://Shop.Example:443/"]
    site.cli("accounts", "create", "shop", *options)
    site.cli("accounts", "update", "shop", "--notify", "", "--daily-quota", "0", "--if-unsure", "hold")

    [_, shop] = site.cli_json("accounts", "list")

    assert shop.items() >= {
        "sender": "Shop <Hi@shop.example>",
        "allowed_senders": ["xn--bcher-kva.example"],
        "cors_origins": ["https://shop.example"],
        "notify": [],
        "daily_quota": None,
        "if_unsure": "hold",
    }.items()  # fmt: skip
    assert "exists" in site.cli("accounts", "create", "shop", "--from", "a@example.org", check=False).stderr
    assert "--from" in site.cli("accounts", "create", "other", "--from", "nobody", check=False).stderr


def test_a_key_is_shown_once_stored_hashed_and_can_be_revoked(site):
    made = site.cli_json("keys", "create", "acme", "--client", "billing")
    assert site.post(bearer=made["key"]).status_code == 201
    stored = site.sql("SELECT c::text FROM credentials c UNION ALL SELECT a::text FROM audit a")
    assert made["key"] not in str(stored) + site.cli("keys", "list").stdout

    site.cli("keys", "revoke", made["id"])

    assert site.post(bearer=made["key"]).status_code == 401
    assert [bool(key["revoked_at"]) for key in site.cli_json("keys", "list", "acme")] == [False, True]
    assert "No account is named" in site.cli("keys", "create", "nobody", check=False).stderr
