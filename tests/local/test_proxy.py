"""Fault tests prove nothing unless the proxy does what it says."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
def proxy(empty_database_url):
    with Proxy(urlsplit(empty_database_url).port) as proxy:
        yield proxy


@pytest.fixture
def count_rows(empty_database_url):
    with psycopg.connect(empty_database_url, autocommit=True) as direct:
        direct.execute("CREATE TABLE notes (note text)")
        yield lambda: direct.execute("SELECT count(*) FROM notes").fetchone()[0]


@pytest.fixture
def insert(proxy, empty_database_url, count_rows):
    def insert():
        with psycopg.connect(proxy.route(empty_database_url)) as connection:
            connection.execute("INSERT INTO notes VALUES ('x')")

    return insert


@pytest.mark.parametrize(("fault", "committed"), [(Proxy.drop_request, 0), (Proxy.drop_reply, 1)])
def test_a_link_is_dropped_once_before_or_after_the_server_acts(proxy, insert, count_rows, fault, committed):
    rule = fault(proxy, b"COMMIT")
    with pytest.raises(psycopg.OperationalError):
        insert()
    assert rule.fired
    assert count_rows() == committed
    insert()
    assert count_rows() == committed + 1


def test_a_reply_is_dropped_for_its_own_bytes_and_not_for_the_requests(proxy, empty_database_url, count_rows):
    rule = proxy.drop_reply_containing(b"MARK")
    with psycopg.connect(proxy.route(empty_database_url), autocommit=True) as connection:
        connection.execute("INSERT INTO notes VALUES ('MARK')")
        assert not rule.fired
        with pytest.raises(psycopg.OperationalError):
            connection.execute("INSERT INTO notes VALUES ('mark') RETURNING upper(note)")
    assert (rule.fired, count_rows()) == (True, 2)


def test_held_bytes_arrive_when_released(proxy, insert, count_rows):
    rule = proxy.hold(b"COMMIT")
    with ThreadPoolExecutor() as threads:
        inserting = threads.submit(insert)
        wait_until(lambda: rule.fired)
        rows_while_held = count_rows()
        rule.release()
        inserting.result()
    assert (rows_while_held, count_rows()) == (0, 1)


def test_a_cut_drops_links_and_refuses_new_ones_until_restored(proxy, insert, count_rows, empty_database_url):
    with psycopg.connect(proxy.route(empty_database_url)) as connection:
        proxy.cut()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    with pytest.raises(psycopg.OperationalError, match="refused"):
        insert()
    proxy.restore()
    insert()
    assert count_rows() == 1


def test_a_silent_link_neither_answers_nor_closes(proxy, insert, count_rows):
    proxy.go_silent()
    with ThreadPoolExecutor() as threads:
        inserting = threads.submit(insert)
        with pytest.raises(TimeoutError):
            inserting.result(timeout=0.3)
        proxy.restore()
        inserting.result()
    assert count_rows() == 1
