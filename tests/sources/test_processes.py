"""Sources under real API processes."""

import json
import uuid
from urllib.parse import urlsplit

import psycopg
import pytest

from outboxd.intake.idempotency import key_from_name
from outboxd_cli.local.ports import free_port
from tests.sources.shop import Shop, accepted
from tests.support.proxy import Proxy
from tests.support.services import new_database
from tests.support.site import MESSAGE
from tests.support.waiting import wait_until


@pytest.fixture
def link(shop):
    with Proxy(urlsplit(shop.url).port) as proxy:
        yield proxy


@pytest.fixture
def reader_url(shop):
    """The URL of a role that has only the rights that docs/sources.md gives it."""
    role = f"reader_{uuid.uuid4().hex}"
    shop.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; CREATE TABLE shop.orders (id int)")
    shop.sql(f"GRANT USAGE ON SCHEMA shop TO {role}; GRANT SELECT, UPDATE, DELETE ON shop.mail TO {role}")
    parts = urlsplit(shop.url)
    yield parts._replace(netloc=f"{role}:secret@{parts.hostname}:{parts.port}").geturl()
    shop.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_rows_reach_the_relay_through_a_role_that_may_touch_only_the_table(site, shop, relay, request):
    shop.sql("CREATE SCHEMA shop;" + site.cli("sources", "schema", "--table", "shop.mail", database_url=None).stdout)
    url = request.getfixturevalue("reader_url")
    with psycopg.connect(url) as reader, pytest.raises(psycopg.errors.InsufficientPrivilege):
        reader.execute("SELECT * FROM shop.orders")
    insert = "INSERT INTO shop.mail (key, message, created_at) VALUES (%s, %s, now() - CAST(%s AS interval))"
    rows = {
        "stale": ({"expires_in": 600}, "11 minutes"),
        "dated": ({"expires_at": "2020-01-01T00:00:00Z"}, "0"),
        "fresh": ({"expires_in": 600}, "5 minutes"),
        "bad": ({"to": "nobody"}, "0"),
    }
    for key, (fields, age) in rows.items():
        shop.sql(insert, key, json.dumps(MESSAGE | {"to": f"{key}@example.org"} | fields), age)

    site.start_worker()
    port = free_port()
    source = shop.source(database_url=url, table="shop.mail", client="default")
    site.start_api("--metrics-port", port, sources={"shop": source})

    wait_until(lambda: site.states() == {"sent": 1, "expired": 2})
    assert [mail.recipients for mail in relay.copies] == [["fresh@example.org"]]
    [fresh] = site.sql("SELECT expires_at - accepted_at AS left FROM messages WHERE key = %s", key_from_name("fresh"))
    assert 200 < fresh["left"].total_seconds() <= 301
    wait_until(lambda: shop.sql("SELECT key FROM shop.mail WHERE problem IS NOT NULL") == [{"key": "bad"}])

    again = site.post(MESSAGE | {"to": "fresh@example.org", "expires_in": 600}, key_from_name("fresh"))
    assert again.headers["Idempotency-Replayed"] == "true"
    counted = 'outboxd_source_rows_total{result="accepted",source="shop"} 3.0'
    wait_until(lambda: counted in site.http.get(f"http://127.0.0.1:{port}/metrics").text)
    assert "example.org" not in site.api.output


def test_an_api_killed_between_accept_and_delete_causes_a_replay_in_the_other(site, shop, link):
    delete = link.hold(b"DELETE FROM")
    doomed = site.start_api(sources={"shop": shop.source(database_url=link.route(shop.url))})
    survivor = site.start_api(sources={"shop": shop.source()})
    names = [f"order:{number}" for number in range(5)]
    survivor.freeze()
    with shop.connect() as order:
        for name in names:
            shop.insert(name, order)
    wait_until(lambda: delete.fired)
    assert (accepted(site), len(shop.rows())) == (names, 5)

    doomed.kill()
    link.cut()
    survivor.thaw()

    shop.wait_until_empty()
    assert accepted(site) == names
    wait_until(lambda: [event.get("replayed") for event in survivor.events("source.batch")] == [5])


def test_a_source_that_is_down_or_silent_affects_nothing_else_and_comes_back(site, shop, link, postgres_url):
    def error():
        return [row["error"] for row in site.sql("SELECT error FROM sources WHERE name = 'shop'")]

    with new_database(postgres_url) as url, (other := Shop(url)).connection:
        link.cut()
        shop.insert("while down")
        api = site.start_api(sources={"shop": shop.source(database_url=link.route(shop.url)), "other": other.source()})
        wait_until(lambda: "refused" in str(error()))
        link.restore()
        shop.wait_until_empty()

        link.go_silent()
        shop.insert("while silent")
        other.insert("from the other")
        other.wait_until_empty()
        site.send(metadata={"name": "over HTTP"})
        assert accepted(site) == ["from the other", "over HTTP", "while down"]
        wait_until(lambda: any("did not answer" in event["cause"] for event in api.events("source.failing")))

        link.restore()
        shop.wait_until_empty()
        wait_until(lambda: error() == [None])
        assert len(accepted(site)) == 4
        assert api.stop() == 0
