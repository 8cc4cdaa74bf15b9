"""What becomes of each kind of row. The poller runs in this process, one step at a time."""

import asyncio
import base64
import json

import pytest
from psycopg.types.json import Json, Jsonb

from outboxd.mail.request_fields import MAX_BODY
from outboxd.services import source_reader
from outboxd.store.identity import credentials
from tests.sources.shop import INSERT, Shop, accepted
from tests.support.pgbouncer import PgBouncer
from tests.support.services import new_database
from tests.support.site import MESSAGE
from tests.support.waiting import eventually


async def test_mail_goes_only_if_its_transaction_commits_however_late(shop, poller, outbox):
    with shop.connect() as slow, shop.connect() as doomed:
        shop.insert("slow", slow)
        shop.insert("doomed", doomed)
        shop.insert("quick")
        await poller.poll()
        assert accepted(outbox) == ["quick"]
        doomed.rollback()
    await poller.poll()

    assert accepted(outbox) == ["quick", "slow"]
    assert shop.rows() == {}
    assert outbox.sql("SELECT DISTINCT actor FROM audit") == [{"actor": "source:shop"}]
    assert [key.id for key in outbox.database.run(credentials.list_keys, None)] == [outbox.key_id]


async def test_a_repeated_key_blocks_no_transaction_and_makes_one_message(shop, poller, outbox):
    with shop.connect() as first, shop.connect(options="-c lock_timeout=1s") as second:
        shop.insert("order:1", first)
        shop.insert("order:1", second)
    await poller.poll()
    shop.insert("order:1")
    shop.insert("order:1", text="Another text.")
    await poller.poll()
    shop.sql("UPDATE outboxd_outbox SET retry_at = NULL")
    await poller.poll()

    assert accepted(outbox) == ["order:1"]
    [left] = shop.sql("SELECT message, problem FROM outboxd_outbox")
    assert "Another text." in left["message"]
    assert left["problem"].startswith("IDEMPOTENCY_CONFLICT: ")


async def test_rows_without_a_key_are_each_a_message(shop, poller, outbox):
    for key in (None, None, "", ""):
        shop.sql(INSERT, key, json.dumps(MESSAGE))
    shop.sql("INSERT INTO outboxd_outbox (message) VALUES (%s), (%s)", *[json.dumps(MESSAGE)] * 2)
    await poller.poll()
    assert (outbox.count("messages"), shop.rows()) == (6, {})


async def test_a_message_may_be_written_in_any_way_that_drivers_write_json(shop, poller, outbox):
    message = MESSAGE | {"subject": "Grüße ✓"}
    text = json.dumps(message, ensure_ascii=False)
    for form in (text, json.dumps(message, indent=2), f"\ufeff{text}", Json(message), Jsonb(message), Jsonb(text)):
        shop.sql(INSERT, "one key", form)
        await poller.poll()
    shop.sql(INSERT, "one key", text.encode())
    await poller.poll()

    assert shop.rows() == {}
    [content] = outbox.sql("SELECT document FROM contents")
    assert "Grüße ✓" in content["document"]


async def test_a_row_may_hold_raw_mime(shop, poller, outbox):
    raw = b"From: desk@example.com\r\nTo: ada@example.org\r\nSubject: Hello\r\n\r\nThanks.\r\n"
    shop.sql(INSERT, "raw", json.dumps({"raw": base64.b64encode(raw).decode(), "to": "ada@example.org"}))
    await poller.poll()
    assert (outbox.sql("SELECT addresses FROM messages"), shop.rows()) == ([{"addresses": ["ada@example.org"]}], {})


async def test_bad_rows_abort_nothing_hold_up_nothing_and_go_once_corrected(shop, poller, outbox):
    bad = {
        "cut short": ('{"to": "ada@example.org", "text": "secret', "INVALID_JSON"),
        "null": (None, "it is empty"),
        "python": (repr(MESSAGE), "INVALID_JSON"),
        "list": ("[]", "INVALID_FIELD: body"),
        "hex": ("\\xzz", "INVALID_JSON"),
        "deep": ("[" * 100_000, "nested too deeply"),
        "nul": (json.dumps(MESSAGE | {"text": "secret\0"}), "INVALID_FIELD: text"),
        "surrogate": (json.dumps(MESSAGE | {"text": "secret\ud83d"}), "surrogate"),
        "address": (json.dumps(MESSAGE | {"to": "secret"}), "INVALID_FIELD: to"),
        "sender": (json.dumps(MESSAGE | {"from": "secret@elsewhere.example"}), "FORBIDDEN: from"),
    }
    with shop.connect() as order:
        shop.insert("first", order)
        for key, (message, _) in bad.items():
            order.execute(INSERT, [key, message])
        order.execute("INSERT INTO outboxd_outbox (key, message) VALUES ('huge', repeat('x', %s))", [MAX_BODY + 1])
        shop.insert("last", order)
    await poller.poll()

    assert accepted(outbox) == ["first", "last"]
    problems = {key: row["problem"] for key, row in shop.rows().items()}
    assert problems.pop("huge").startswith("TOO_LARGE")
    assert {key: bad[key][1] in problem and "secret" not in problem for key, problem in problems.items()} == (
        dict.fromkeys(bad, True)
    )

    outbox.update_account(allowed_senders=["elsewhere.example"])
    await poller.poll()
    assert outbox.count("messages") == 2
    shop.sql("UPDATE outboxd_outbox SET problem = NULL WHERE key = 'sender'")
    await poller.poll()
    assert outbox.count("messages") == 3
    shop.sql("UPDATE outboxd_outbox SET problem = '', message = %s WHERE key = 'null'", json.dumps(MESSAGE))
    await poller.report()
    await poller.poll()
    assert outbox.count("messages") == 4


async def test_a_quota_defers_a_row_and_holds_up_no_other(shop, poller, outbox):
    outbox.update_account(daily_quota=1)
    shop.insert("within")
    shop.insert("beyond")
    shop.sql("UPDATE outboxd_outbox SET created_at = created_at - interval '1 hour'")
    await poller.poll()
    beyond = shop.rows()["beyond"]
    assert (beyond["problem"], beyond["retry_reason"].partition(":")[0]) == (None, "QUOTA_EXCEEDED")

    outbox.update_account(daily_quota=None)
    shop.insert("later")
    await poller.poll()
    assert (accepted(outbox), shop.rows()) == (["later", "within"], {"beyond": beyond})

    shop.sql("UPDATE outboxd_outbox SET retry_at = now()")
    await poller.poll()
    assert accepted(outbox) == ["beyond", "later", "within"]


async def test_a_backlog_of_every_size_moves_in_one_poll_by_two_pollers(shop, new_poller, outbox):
    shop.insert("large", text="x" * 3_000_000)
    for number in range(5):
        shop.insert(f"medium {number}", text="x" * 600_000)
    shop.sql("INSERT INTO outboxd_outbox (message) SELECT %s FROM generate_series(1, 1200)", json.dumps(MESSAGE))
    pollers = [new_poller(shop.source()) for _ in range(2)]

    await asyncio.gather(*(one.poll() for one in pollers))
    await pollers[0].poll()  # For rows that each skipped while the other had them locked.

    assert (outbox.count("messages"), shop.rows()) == (1206, {})


async def test_a_slow_accept_leaves_no_transaction_open_in_the_application(shop, new_poller, outbox, monkeypatch):
    monkeypatch.setattr(source_reader, "HOLD_SECONDS", 0.05)
    may_go_on = asyncio.Event()
    shop.insert("order:1")
    polling = asyncio.create_task(new_poller(shop.source(), may_go_on.wait).poll())

    await eventually(lambda: shop.rows()["order:1"]["retry_at"])
    assert shop.sql("SELECT key FROM outboxd_outbox FOR UPDATE NOWAIT")
    await new_poller(shop.source()).poll()
    assert accepted(outbox) == []

    may_go_on.set()
    await polling
    assert (accepted(outbox), shop.rows()) == (["order:1"], {})


@pytest.mark.needs("pgbouncer")
async def test_a_source_works_through_pgbouncer(shop, new_poller, outbox):
    with PgBouncer(shop.url) as bouncer:
        poller = new_poller(shop.source(database_url=bouncer.url))
        for number in range(8):
            shop.insert(f"order:{number}")
            await asyncio.gather(poller.poll(), poller.report())
    assert (outbox.count("messages"), shop.rows()) == (8, {})
    assert outbox.sql("SELECT error FROM sources") == [{"error": None}]


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
async def test_the_database_may_have_any_encoding(postgres_url, new_poller, outbox, encoding):
    template = f"template0 ENCODING {encoding} LOCALE 'C' LOCALE_PROVIDER libc"
    with new_database(postgres_url, template) as url, (shop := Shop(url)).connection:
        shop.sql(INSERT, "clé", json.dumps(MESSAGE | {"metadata": {"name": "café"}}, ensure_ascii=False))
        shop.sql("INSERT INTO outboxd_outbox (key, message) VALUES (E'\\351', E'\\351')")
        poller = new_poller(shop.source())
        await poller.poll()
        await poller.report()

        assert accepted(outbox) == ["café"]
        assert outbox.sql("SELECT error, rejected FROM sources") == [{"error": None, "rejected": 1}]


async def test_a_row_brings_its_trace_and_a_repeat_may_bring_another(shop, poller, outbox):
    traceparents = [f"00-{digit * 32}-00f067aa0ba902b7-01" for digit in "12"]
    for traceparent in traceparents:
        shop.insert("order:1", traceparent=traceparent)
        await poller.poll()
    assert (shop.rows(), outbox.sql("SELECT traceparent FROM messages")) == ({}, [{"traceparent": traceparents[0]}])
