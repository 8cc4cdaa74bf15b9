"""`enqueue`, on each kind of connection that it takes."""

import json
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import psycopg
import pytest
from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from outboxd.intake.idempotency import key_from_name
from outboxd.store.sources import ddl
from outboxd_client import enqueue
from tests.support.services import new_database

TEXT = "It's 100% :key %(key)s \\ Grüße 👋"
MESSAGE = {"text": TEXT, "send_at": datetime(2030, 1, 1, tzinfo=UTC)}
ROW = ("order:1042", {"text": TEXT, "send_at": "2030-01-01T00:00:00+00:00"})


class OwnSession(Session):
    """As SQLModel and Flask-SQLAlchemy have."""


@pytest.fixture(scope="module")
def url(postgres_url):
    with new_database(postgres_url) as url:
        yield url


@pytest.fixture
def observer(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(ddl.create_table("outboxd_outbox") + "TRUNCATE outboxd_outbox")
        yield connection


def rows(connection, table="outboxd_outbox"):
    return [(key, json.loads(message)) for key, message in connection.execute(f"SELECT key, message FROM {table}")]


def sqlalchemy_url(url):
    return make_url(url).set(drivername="postgresql+psycopg")


@pytest.fixture(params=["psycopg", "connection", "session", "scoped session"])
def connection(request, url):
    engine = create_engine(sqlalchemy_url(url))
    opened = {
        "psycopg": lambda: psycopg.connect(url),
        "connection": engine.connect,
        "session": lambda: OwnSession(engine),
        "scoped session": lambda: scoped_session(sessionmaker(engine)),
    }[request.param]()
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        stack.callback(opened.close)
        yield opened


@pytest.fixture(params=["psycopg", "connection", "session"])
async def async_connection(request, url):
    engine = create_async_engine(sqlalchemy_url(url))
    if request.param == "psycopg":
        opening = await psycopg.AsyncConnection.connect(url)
    else:
        opening = engine.connect() if request.param == "connection" else AsyncSession(engine)
    async with opening as opened:
        yield opened
    await engine.dispose()


def test_the_row_appears_only_when_the_transaction_commits(observer, connection):
    enqueue(connection, MESSAGE)
    connection.rollback()
    assert enqueue(connection, MESSAGE, key="order:1042") == key_from_name("order:1042")
    assert rows(observer) == []
    connection.commit()
    assert rows(observer) == [ROW]


async def test_an_async_row_appears_only_when_the_transaction_commits(observer, async_connection):
    await enqueue(async_connection, MESSAGE)
    await async_connection.rollback()
    assert await enqueue(async_connection, MESSAGE, key="order:1042") == key_from_name("order:1042")
    assert rows(observer) == []
    await async_connection.commit()
    assert rows(observer) == [ROW]


def test_each_call_without_a_key_gets_a_new_one_in_the_named_table(observer):
    observer.execute('CREATE SCHEMA "Mail";' + ddl.create_table("Mail.order"))
    keys = {enqueue(target, MESSAGE, table="Mail.order") for target in (observer, observer.cursor())}
    assert len(keys) == 2
    assert {key for key, _ in rows(observer, '"Mail"."order"')} == keys


def test_a_mistake_raises_and_leaves_the_transaction_usable(observer, url):
    with observer.transaction():
        for options, cause in [({"key": ""}, "not blank"), ({"table": 'a"; --'}, "SCHEMA.TABLE")]:
            with pytest.raises(ValueError, match=cause):
                enqueue(observer, MESSAGE, **options)
        for wrong in (create_engine(sqlalchemy_url(url)), sessionmaker(), url):
            with pytest.raises(TypeError, match="what your transaction runs on"):
                enqueue(wrong, MESSAGE)
        enqueue(observer, MESSAGE, key="order:1042")
    assert rows(observer) == [ROW]


def test_the_client_imports_no_optional_library():
    program = "import sys, outboxd_client.testing; print(*{'django', 'sqlalchemy', 'psycopg'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
