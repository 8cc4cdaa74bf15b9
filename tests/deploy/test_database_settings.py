"""A database's own defaults change nothing, and a database that cannot work is refused."""

import contextlib
from urllib.parse import urlsplit

import psycopg
import pytest
from sqlalchemy import text

from outboxd.errors import UnsuitableDatabase
from outboxd.store.db import failures
from outboxd_migrations.migrate import migrate
from tests.support.pgbouncer import PgBouncer
from tests.support.services import new_database
from tests.support.site import Site

ODD_DEFAULTS = {
    "datestyle": "SQL, DMY",
    "intervalstyle": "sql_standard",
    "timezone": "Asia/Kathmandu",
    "client_encoding": "LATIN1",
    "search_path": "nowhere",
    "bytea_output": "escape",
    "extra_float_digits": "-15",
    "standard_conforming_strings": "off",
    "array_nulls": "off",
    "transform_null_equals": "on",
    "quote_all_identifiers": "on",
    "default_transaction_isolation": "serializable",
    "synchronous_commit": "off",
    "enable_indexscan": "off",
    "exit_on_error": "on",
}


@pytest.mark.parametrize("pooled", [False, pytest.param(True, marks=pytest.mark.needs("pgbouncer"))])
def test_mail_is_sent_whatever_the_databases_defaults(empty_database_url, relay, tmp_path, pooled):
    with psycopg.connect(empty_database_url) as owner:
        for name, value in ODD_DEFAULTS.items():
            owner.execute(f"ALTER DATABASE {owner.info.dbname} SET {name} = '{value}'")
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(PgBouncer(empty_database_url)).url if pooled else empty_database_url
        migrate(url)
        site = stack.enter_context(Site(url, tmp_path, providers={"main": relay.settings()}))
        site.start_worker(wait=False)

        receipt = site.send(subject="Привет \\ 🙂", expires_at="2099-02-03T04:05:06Z")

        assert site.wait_for_state(receipt, "sent")["expires_at"] == "2099-02-03T04:05:06Z"
        assert relay.copies[0].message["Subject"] == "Привет \\ 🙂"
        assert site.database.run(lambda connection: connection.scalar(text("SHOW synchronous_commit"))) == "on"


@pytest.mark.parametrize(("encoding", "command"), [("LATIN1", "migrate"), ("SQL_ASCII", "api")])
def test_another_encoding_is_refused(site, postgres_url, encoding, command):
    with new_database(postgres_url, f"template0 ENCODING '{encoding}' LOCALE_PROVIDER libc LOCALE 'C'") as url:
        done = site.cli(command, check=False, database_url=url)
    assert (done.returncode, f"encoding is {encoding}, and outboxd needs UTF8" in done.stderr) == (1, True)


def test_an_old_server_is_refused(empty_database_url, monkeypatch):
    monkeypatch.setattr(failures, "MIN_POSTGRES", 99)
    with pytest.raises(UnsuitableDatabase) as refusal:
        migrate(empty_database_url)
    assert "needs 99 or later" in refusal.value.cause


def test_a_role_without_the_rights_is_told_what_it_needs(empty_database_url):
    url = urlsplit(empty_database_url)._replace(query="options=-crole%3Dpg_monitor").geturl()
    with pytest.raises(UnsuitableDatabase) as refusal:
        migrate(url)
    assert "to create it" in refusal.value.cause
