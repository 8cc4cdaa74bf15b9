import signal
import smtplib
import socket
import subprocess
import sys

import httpx
import psycopg
import pytest
import redis

from outboxd_cli.local.child import Child
from outboxd_cli.local.errors import LocalStackError
from outboxd_cli.local.ports import HOST, free_port, is_listening
from outboxd_cli.local.postgres import Postgres
from tests.support.waiting import wait_until


def query(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchone()[0]


def test_postgres_recovers_its_commits_after_a_crash():
    with Postgres(settings={"work_mem": "7MB"}) as postgres:
        url = postgres.url
        with psycopg.connect(url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 'é' AS letter")
        postgres.crash()
        assert not is_listening(postgres.port)

        postgres.start()
        assert query(url, "SELECT upper(letter) FROM kept") == "É"
        assert query(url, "SHOW work_mem") == "7MB"
        assert "automatic recovery" in postgres.child.log.read_text()
    assert not postgres.folder.exists()


def test_postgres_with_a_password_admits_nobody_without_it():
    with Postgres(password="open-sesame") as postgres:
        assert query(postgres.url, "SHOW server_encoding") == "UTF8"
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(postgres.url.replace(":open-sesame", ""))


def test_the_shared_postgres_has_the_tests_settings(postgres_url):
    assert query(postgres_url, "SHOW max_connections") == "300"


def test_valkey_comes_back_empty_on_the_same_port(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        client.set("key", "value")
        redis_server.stop()
        assert not is_listening(redis_server.port)
        redis_server.start()
        assert client.get("key") is None


def test_mailpit_shows_what_it_was_sent(mailpit):
    with smtplib.SMTP(mailpit.smtp_host, mailpit.smtp_port, "client.test") as smtp:
        smtp.sendmail("a@example.com", "b@example.com", "Subject: Hello\r\n\r\nText")
    inbox = httpx.get(f"{mailpit.url}/api/v1/messages").json()
    assert [mail["Subject"] for mail in inbox["messages"]] == ["Hello"]


def test_a_preferred_port_is_used_unless_it_is_busy():
    port = free_port()
    assert free_port(port) == port
    with socket.create_server((HOST, port)):
        assert free_port(port) != port


def test_a_child_that_fails_to_start_is_reported_with_its_last_words(tmp_path):
    with (
        Child("Broken", ["sh", "-c", "echo no such disk; exit 3"], tmp_path / "log") as child,
        pytest.raises(LocalStackError, match=r"(?s)Broken stopped with status 3.*no such disk"),
    ):
        child.wait_until(lambda: False)


def test_a_server_does_not_outlive_a_parent_that_is_killed(tmp_path):
    script = """
import pathlib, signal, sys
from outboxd_cli.local.valkey import Valkey
with Valkey(pathlib.Path(sys.argv[1])) as valkey:
    print(valkey.port, flush=True)
    signal.pause()
"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as parent:
        port = int(parent.stdout.readline())
        was_listening = is_listening(port)
        parent.send_signal(signal.SIGKILL)
    assert was_listening
    wait_until(lambda: not is_listening(port))
