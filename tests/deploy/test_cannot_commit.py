"""Postgres answers, but cannot commit: its standby is gone, its disk is full, or it is read-only."""

import contextlib
import errno
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from outboxd.errors import CannotCommit
from outboxd.oncall import doctor, status
from outboxd.oncall.context import AdminContext
from outboxd.store.db import Database, commit_probe
from outboxd_cli.local.postgres import Postgres
from outboxd_migrations.migrate import migrate
from tests.support.pgbouncer import PgBouncer
from tests.support.site import Site, new_key
from tests.support.waiting import wait_until

STUCK = "pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def own_site(tmp_path_factory):
    with Postgres(settings={"fsync": "off", "client_min_messages": "error", "autovacuum": "off"}) as server:
        migrate(server.url)
        with Site(server.url, tmp_path_factory.mktemp("site")) as site:
            site.send()
            yield site


@contextlib.contextmanager
def server_setting(site, name, value):
    site.sql(f"ALTER SYSTEM SET {name} = '{value}'")
    site.sql("SELECT pg_reload_conf()")
    try:
        wait_until(lambda: site.sql(f"SHOW {name}") == [{name: value}])
        yield
    finally:
        site.sql(f"ALTER SYSTEM RESET {name}")
        site.sql("SELECT pg_reload_conf()")
        wait_until(lambda: site.api.answers("/readyz"))


@contextlib.contextmanager
def standby_gone(site):
    with server_setting(site, "synchronous_standby_names", "gone"):
        site.sql("CHECKPOINT")  # The checkpointer is what tells other backends of this setting.
        yield


def assert_on_call_is_told(site, cause, advice):
    with ThreadPoolExecutor() as pool:
        findings = pool.submit(list, doctor.check_database(site.database))
        found = status.read(AdminContext(site.database, {}, "test"))
    assert (found.level, cause in found.problems[0].text, advice in found.problems[0].advice.text) == (
        "critical",
        True,
        True,
    )
    assert "outboxd worker" not in str(found)
    assert [(one.level, cause in one.text) for one in findings.result()] == [("error", True)]


def test_without_its_standby_posts_are_refused_and_backends_do_not_pile_up(own_site):
    site, keys = own_site, [new_key() for _ in range(20)]
    with standby_gone(site), ThreadPoolExecutor(len(keys)) as pool:
        told = pool.submit(assert_on_call_is_told, site, "synchronous standby", "Bring the standby back")
        responses = list(pool.map(lambda key: site.post(key=key), keys))
        assert {(one.status_code, one.json()["detail"]) for one in responses} == {(503, "The database cannot commit.")}
        assert site.get("/readyz").status_code == 503
        told.result()
        assert site.count(STUCK) <= 3  # Two writers and the probe.
    assert {site.post(key=key).status_code for key in keys} == {201}


def test_a_receipt_that_the_standby_lacks_is_never_confirmed(own_site):
    site, key = own_site, new_key()

    def while_cancelling_waits(call, *arguments, **options):
        with ThreadPoolExecutor() as pool:
            response = pool.submit(call, *arguments, **options)
            wait_until(lambda: site.sql(f"SELECT pg_cancel_backend(pid) FROM {STUCK}") is None or response.done())
        return response.result().status_code

    with standby_gone(site):
        assert while_cancelling_waits(site.post, key=key) == 503
        assert site.count("receipts WHERE key = %s", key) == 1
        assert while_cancelling_waits(site.post, key=key) == 503
        assert while_cancelling_waits(site.get, f"/v1/receipts/{key}") == 503
    assert site.post(key=key).headers["Idempotency-Replayed"] == "true"


@pytest.mark.needs("pgbouncer")
def test_the_probe_leaves_no_backend_behind_a_pooler(own_site):
    with PgBouncer(own_site.database_url) as bouncer, Database(bouncer.url) as database, standby_gone(own_site):
        with pytest.raises(CannotCommit):
            database.run(commit_probe.probe)
        assert own_site.count(STUCK) == 0


def test_a_read_only_database_is_named(own_site):
    with server_setting(own_site, "default_transaction_read_only", "on"):
        assert (own_site.post().status_code, own_site.get("/readyz").status_code) == (503, 503)
        done = own_site.cli("status", check=False)
    assert (done.returncode, "read-only" in done.stdout, "the primary" in done.stdout) == (2, True, True)


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory() as folder:  # Postgres's user may not enter pytest's own folders.
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m,mode=711", "tmpfs", folder]).returncode:
            pytest.skip("This user may not mount a file system.")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_named(small_disk, tmp_path):
    with Postgres(small_disk) as server:
        migrate(server.url)
        with Site(server.url, tmp_path) as site:
            site.send()
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                (small_disk / "filler").write_bytes(bytes(80 * 1024 * 1024))

            assert site.post({"text": os.urandom(50_000).hex()}).json()["detail"] == "The database cannot commit."
            assert site.get("/readyz").status_code == 503
            assert_on_call_is_told(site, "disk is full", "more disk")

            (small_disk / "filler").unlink()
            wait_until(lambda: site.post().status_code == 201)
