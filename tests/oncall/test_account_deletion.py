"""`outboxd accounts delete`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from outboxd.auth.secrets import hash_secret
from outboxd.delivery.breaker import BreakerKey
from outboxd.errors import DatabaseUnavailable, Unauthorized
from outboxd.oncall import account_deletion
from outboxd.services import keys
from outboxd.services.authenticate import authorize
from outboxd.store import retention
from outboxd.store.identity import account_deletion as stored
from tests.jobs.steps import subscribe
from tests.support.dump import tables_with
from tests.support.outbox import ending
from tests.support.waiting import wait_until

# These belong to no account, or keep a record of what operators did.
SHARED = {"audit", "runs", "previews", "operators", "meters"}


def sizes(night):
    tables = night.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'outboxd'")
    return {row["tablename"]: night.count(row["tablename"]) for row in tables if row["tablename"] not in SHARED}


def fill(night, name):
    """Gives a new account a row in every table that can have one."""
    night.command("accounts", "create", name, "--from", f"desk@{name}.test", "--notify", f"team@{name}.test")
    _, key = night.add_key(name)
    mail = {"bearer": key, "to": f"ada@{name}.test"}
    subscribe(night, account=name)
    night.command("streams", "create", name, "news")
    night.command("oauth-clients", "add", name, f"{name}-app")
    night.command("erase", "--recipient", "gone@example.org", "--account", name, "--reason", "Asked", "--yes")
    night.database.run(keys.mint_token, hash_secret(key), "bob", None, 900)
    night.failed(sensitive=True, expires_in=900, headers={"Message-ID": f"<1@{name}.test>"}, **mail)
    night.act(ids=(replayed := night.failed(**mail)))
    night.postpone(replayed)
    night.held(**mail)
    night.bounced(**mail)
    account_id = night.principal(key).account_id
    night.open_breaker(BreakerKey("backup", account_id), "554 No")
    night.sql("INSERT INTO hourly_counts SELECT * FROM count_changes WHERE account_id = %s LIMIT 1", account_id)
    night.sql("INSERT INTO sources (name, account, table_name) VALUES (%s, %s, 't')", name, name)
    return key


def test_all_its_data_goes_even_if_it_is_interrupted_and_nobody_elses(night, monkeypatch):
    fill(night, "stays")
    before, key = sizes(night), fill(night, "shop")
    night.operator("vic", "viewer", ["shop", "stays"])
    linked = night.sql("""
        SELECT DISTINCT table_name FROM information_schema.columns WHERE table_schema = 'outboxd'
            AND column_name IN ('account', 'account_id', 'scope_id', 'message_id', 'endpoint_id', 'credential_id')
    """)
    grown = {table for table, size in sizes(night).items() if size > before[table]}
    assert {row["table_name"] for row in linked} - SHARED <= grown, "Give the new table a row in `fill`."

    def fail(*_):
        raise DatabaseUnavailable("lost")

    monkeypatch.setattr(retention, "BATCH_ROWS", 2)
    with monkeypatch.context() as patch:
        patch.setattr(stored, "delete_rows", fail)
        night.command("accounts", "delete", "shop", "--cancel-waiting", "--reason", "They left", "--yes", code=1)
    for secret in (key, night.add_key("shop")[1]):
        with pytest.raises(Unauthorized):
            night.principal(secret)
    assert "being deleted" in night.command("streams", "create", "shop", "more", code=1).err
    night.command("accounts", "delete", "shop", "--yes")

    assert sizes(night) == before
    assert tables_with(night.database_url, "shop.test") == {}
    [entry] = night.sql("SELECT reason, detail FROM audit WHERE action = 'account.delete'")
    assert (entry["reason"], entry["detail"]["deleted_account"], entry["detail"]["cancelled"]) == (
        "They left",
        "shop",
        2,
    )
    assert night.sql("SELECT accounts FROM operators") == [{"accounts": ["stays"]}]


def test_a_new_account_of_the_same_name_shares_nothing(night):
    old = night.principal()
    night.bounced()
    night.command("accounts", "delete", "acme", "--yes")

    new = night.principal(night.add_account("acme")[1])

    assert (new.account_id > old.account_id, new.scope_id > old.scope_id, new.scope != old.scope) == (True, True, True)
    assert night.json("list", "--account", "acme") == night.json("suppressions", "list", "acme") == []


def test_it_changes_nothing_unless_it_is_confirmed_and_may_cancel_waiting_mail(night):
    night.held(), night.accept()
    before = sizes(night)

    assert night.json("accounts", "delete", "acme", "--dry-run")["waiting"] == 2
    assert "add --yes" in night.command("accounts", "delete", "acme", code=1).err
    assert "2 messages still to send" in night.command("accounts", "delete", "acme", "--yes", code=1).err

    assert sizes(night) == before
    assert len(night.accept()) == 1
    assert len(night.claim()) == 2


def test_it_waits_for_a_post_that_is_under_way(night):
    def post_slowly(connection):
        authorize(connection, hash_secret(night.key))
        deleting = pool.submit(account_deletion.delete, night.context, "acme", False)
        wait_until(
            lambda: night.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'")
        )
        assert night.count("accounts WHERE deleted_at IS NULL") == 1
        return deleting

    with ThreadPoolExecutor() as pool:
        night.database.run(post_slowly).result()
    assert night.count("accounts") == 0


def test_it_does_not_finish_while_mail_is_being_sent(night, monkeypatch):
    monkeypatch.setattr(account_deletion, "ATTEMPT_WAIT_SECONDS", 0)
    night.accept(3)
    [claimed] = night.claim(1)

    assert "1 message of it" in night.command("accounts", "delete", "acme", "--cancel-waiting", "--yes", code=1).err
    night.settle(ending(claimed, "deferred"))
    night.command("accounts", "delete", "acme", "--yes")

    assert (night.count("messages"), night.count("attempts"), night.count("accounts")) == (0, 0, 0)


def test_over_the_admin_api(night, as_admin):
    night.accept()
    as_operator = {"Authorization": f"Bearer {night.operator()}"}

    assert as_admin.get("/v1/accounts/acme/deletion").json()["waiting"] == 1
    assert as_admin.delete("/v1/accounts/acme?cancel_waiting=true", headers=as_operator).status_code == 403
    assert as_admin.delete("/v1/accounts/acme").status_code == 409
    assert [as_admin.delete("/v1/accounts/acme?cancel_waiting=true").status_code for _ in range(2)] == [204, 204]
    assert as_admin.get("/v1/accounts/acme").status_code == 404
