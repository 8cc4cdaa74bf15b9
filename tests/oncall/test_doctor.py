import json
import ssl
import time
from types import SimpleNamespace

import pytest

from outboxd.oncall import doctor
from outboxd.store.reports import pg_health
from outboxd_cli.local.ports import HOST, free_port
from tests.support.relay import Hold, Relay


def by_check(findings):
    """The gravest finding of each check. All but the good ones must name a fix."""
    assert all(finding["fix"] for finding in findings if finding["level"] != "ok")
    levels = ["ok", "note", "warning", "error"]
    return {finding["check"]: finding for finding in sorted(findings, key=lambda one: levels.index(one["level"]))}


def test_each_provider_is_reached_and_judged_and_no_mail_is_sent(night, monkeypatch, redis_url):
    with Relay(tls="starttls", password="s3cret-right", dedupe_seconds=86_400) as relay:
        providers = {
            "good": relay.settings(),
            "password": relay.settings(password="s3cret-wrong"),
            "untrusted": relay.settings(ca_file=None),
            "closed": relay.settings(port=free_port()),
            "forgetful": relay.settings(dedupe_seconds=600),
            "plain": relay.settings(dedupe_header=None, dedupe_seconds=None),
        }
        monkeypatch.setenv("OUTBOXD_PROVIDERS", json.dumps(providers))
        monkeypatch.setenv("OUTBOXD_REDIS_URL", redis_url)
        found = by_check(night.json("doctor", code=1))
        assert not relay.copies

    assert [found[f"provider {name}"]["level"] for name in providers] == [
        "ok",
        "error",
        "error",
        "error",
        "warning",
        "note",
    ]
    for name, fix in {
        "password": "credentials",
        "untrusted": "ca_file",
        "closed": "port",
        "forgetful": "retry_cap",
    }.items():
        assert fix in found[f"provider {name}"]["fix"]
    assert [found[check]["level"] for check in ("database", "schema", "redis")] == ["ok"] * 3
    assert "s3cret" not in str(found)


def test_the_real_cause_is_named_for_each_odd_relay(night, monkeypatch):
    with (
        Relay() as slow,
        Relay(tls="implicit") as implicit,
        Relay(tls="starttls") as old,
        Relay(tls="starttls", password="x", mechanisms=["NTLM"]) as ntlm,
        Relay(password="x") as clear,
    ):
        slow.answer("connect", Hold())
        old.context.maximum_version = ssl.TLSVersion.TLSv1_2
        old.context.set_ciphers("ECDHE-ECDSA-AES128-SHA")
        cases = {
            "slow to greet": slow.settings(connect_timeout_seconds=0.5),
            "expects TLS at once": implicit.settings(tls="starttls", connect_timeout_seconds=2),
            "old ciphers": old.settings(),
            "only AUTH NTLM": ntlm.settings(),
            "sent in clear": clear.settings(),
        }
        monkeypatch.setenv("OUTBOXD_PROVIDERS", json.dumps({f"p{n}": one for n, one in enumerate(cases.values())}))
        found = by_check(night.json("doctor", code=1))
    for number, words in enumerate(cases):
        assert [said for said in cases if said in str(found[f"provider p{number}"])] == [words]


def test_a_skewed_clock_is_a_warning(night, monkeypatch):
    assert by_check(night.json("doctor"))["clock"]["level"] == "ok"
    monkeypatch.setattr(doctor, "time", SimpleNamespace(time=lambda: time.time() + 600))
    assert "ahead of the database's" in by_check(night.json("doctor"))["clock"]["text"]


def test_it_goes_on_when_the_database_and_redis_are_away(night, monkeypatch):
    monkeypatch.setenv("OUTBOXD_DATABASE_URL", f"postgresql://me:s3cret@{HOST}:{free_port()}/none")
    monkeypatch.setenv("OUTBOXD_REDIS_URL", f"redis://:s3cret@{HOST}:{free_port()}")
    found = by_check(night.json("doctor", code=1))
    assert (found["database"]["level"], found["redis"]["level"]) == ("error", "error")
    assert "s3cret" not in str(found)


def test_a_missing_schema_and_bad_settings_are_findings(night, monkeypatch, empty_database_url):
    monkeypatch.setenv("OUTBOXD_DATABASE_URL", empty_database_url)
    assert "Fix: Run `outboxd migrate`" in night.command("doctor", code=1).out
    monkeypatch.setenv("OUTBOXD_LEASE_SECONDS", "soon")
    assert "lease_seconds" in by_check(night.json("doctor", code=1))["settings"]["text"]


def test_real_durability_settings_and_open_snapshots_are_seen(night, monkeypatch, database_url):
    monkeypatch.setattr(doctor, "LONG_TRANSACTION_SECONDS", 0)
    monkeypatch.setenv("OUTBOXD_DATABASE_URL", f"{database_url}?options=-csynchronous_commit%3Doff")
    with night.connect() as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM outbox")
        shown = night.command("doctor").out
    assert "fsync is off" in shown
    assert "synchronous_commit is off" not in shown  # outboxd turns it on for its own sessions.
    assert "has held back vacuum" in shown


@pytest.mark.parametrize(
    ("sign", "fix"),
    [
        ({"outbox_dead_rows": 500_000}, "VACUUM outboxd.outbox"),
        ({"outbox_bytes": 2**32}, "VACUUM FULL"),
        ({"standbys": 1}, "synchronous_standby_names"),
        ({"stale_slots": ["old"]}, "pg_drop_replication_slot"),
    ],
)
def test_each_sign_of_trouble_has_its_fix(night, sign, fix):
    healthy = night.database.run(pg_health.read)
    assert fix not in str(list(doctor.check_server(healthy)))
    assert fix in str(list(doctor.check_server(healthy._replace(**sign))))
