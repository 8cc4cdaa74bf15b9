"""What status, explain, doctor and the metrics say about sources."""

import asyncio
import uuid

import pytest

from outboxd.config.settings import check_settings
from outboxd.config.sources import SourceSettings
from outboxd.errors import BadSettings, NotFound
from outboxd.oncall import explain, source_doctor, source_health, status
from outboxd.oncall.context import AdminContext
from outboxd.oncall.source_rows import StillInTable
from outboxd_api.admin.gauges import FleetGauges
from outboxd_cli.local.ports import HOST, free_port


@pytest.fixture
def context(outbox):
    return AdminContext(outbox.database, {}, "test")


def problems(context):
    return [(one.level, one.text) for one in status.read(context).problems if one.rule in source_health.RULES]


def explained(context, reference):
    with pytest.raises(StillInTable) as caught:
        explain.explain(context, reference)
    return caught.value.rows[0]


async def test_rejected_and_waiting_rows_show_until_they_are_gone(shop, poller, outbox, context):
    outbox.update_account(daily_quota=1)
    shop.insert("sent")
    shop.insert("over quota")
    shop.insert("welcome:ada@example.org", to="nobody")
    await poller.poll()
    shop.insert("sent", text="Another text.")
    await poller.poll()
    shop.insert("new")
    await poller.report()

    [(first, rejected), (second, deferred)] = problems(context)
    assert first == second == "warning"
    assert "2 rejected rows" in rejected
    assert "QUOTA_EXCEEDED" in deferred
    assert "INVALID_FIELD: to" in explained(context, "welcome:ada@example.org").why
    assert "QUOTA_EXCEEDED" in explained(context, "over quota").why
    assert explained(context, str(shop.rows()["new"]["id"])).state == "waiting"
    assert "welcome" not in str(outbox.sql("SELECT * FROM sources"))
    [advice] = [one.advice for one in status.read(context).problems if one.text == rejected]
    assert "IDEMPOTENCY_CONFLICT" in outbox.cli(*advice.command.split()[1:]).stdout
    assert "was rejected: INVALID_FIELD: to" in outbox.cli("explain", "welcome:ada@example.org").stdout
    gauges = {one.name: one.samples[0].value for one in FleetGauges(context).collect() if "source" in one.name}
    assert gauges.pop("outboxd_source_oldest_seconds") > 0
    assert gauges == {"outboxd_source_up": 1, "outboxd_source_backlog_rows": 2, "outboxd_source_rejected_rows": 2}

    shop.sql("DELETE FROM outboxd_outbox")
    await poller.report()
    assert problems(context) == []
    with pytest.raises(NotFound) as caught:
        explain.explain(context, "new")
    assert not isinstance(caught.value, StillInTable)


async def test_a_source_is_critical_once_it_is_late_failing_or_not_polled(shop, poller, outbox, context):
    shop.insert("order:1")
    shop.sql("UPDATE outboxd_outbox SET created_at = now() - interval '1 hour'")
    await poller.report()
    assert problems(context) == [("critical", "The source shop holds 1 row, and the oldest has waited 1h.")]

    shop.sql("ALTER TABLE outboxd_outbox RENAME TO elsewhere")
    await poller.report()
    [(level, text)] = problems(context)
    assert (level, "outboxd sources schema" in text) == ("warning", True)
    assert "does not exist" in explained(context, "order:1").why

    outbox.sql("UPDATE sources SET failing_since = now() - interval '2 minutes'")
    await poller.report()
    assert problems(context)[0][0] == "critical"

    outbox.sql("UPDATE sources SET reported_at = now() - interval '1 hour'")
    assert problems(context) == [("critical", "No API process has polled the source shop for 1h.")]
    assert "No API process" in outbox.cli("sources", "list").stdout
    outbox.cli("sources", "forget", "shop")
    assert problems(context) == []


async def test_a_missing_account_is_reported_and_loses_no_row(shop, new_poller, outbox, context):
    shop.insert("order:1")
    poller = new_poller(shop.source(account="later"))
    await poller.report()
    with pytest.raises(NotFound):
        await poller.poll()
    assert "No account is named later" in problems(context)[0][1]

    outbox.add_account("later")
    await poller.poll()
    assert outbox.count("messages") == 1


async def test_doctor_names_each_fault_of_a_source(shop, outbox):
    role = f"reader_{uuid.uuid4().hex}"
    shop.sql(f"CREATE ROLE {role}; GRANT SELECT ON outboxd_outbox TO {role}")
    shop.sql("CREATE TABLE guarded (LIKE outboxd_outbox); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY")
    shop.sql(f"GRANT ALL ON guarded TO {role}; CREATE TABLE other (id uuid)")
    as_role = f"{shop.url}?options=-crole%3D{role}"
    cases = {
        "good": ({}, "ok", "0 waiting rows"),
        "down": ({"database_url": f"postgres://me:secret@{HOST}:{free_port()}/shop"}, "error", "refused"),
        "garbled": ({"database_url": f"postgres://me:secret%zz@{HOST}/shop"}, "error", "libpq"),
        "absent": ({"table": "absent"}, "error", "outboxd sources schema"),
        "shape": ({"table": "other"}, "error", "outboxd sources schema"),
        "rights": ({"database_url": as_role}, "error", "lacks UPDATE, DELETE"),
        "policy": ({"database_url": as_role, "table": "guarded"}, "warning", "row security"),
        "account": ({"account": "nobody"}, "error", "No account is named nobody"),
    }
    sources = {name: SourceSettings(**shop.source(**settings)) for name, (settings, _, _) in cases.items()}

    findings = await asyncio.to_thread(source_doctor.check_sources, outbox.database, sources)

    shop.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")
    last = {finding.check: finding for finding in findings}
    for name, (_, level, words) in cases.items():
        assert (last[f"source {name}"].level, words in last[f"source {name}"].text) == (level, True), name
    assert "secret" not in str(findings)


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        ({"shop": {"table": 'x"; DROP TABLE orders'}}, "sources.shop.table: must be TABLE"),
        ({"shop": {"database_url": "mysql://shop"}}, "sources.shop.database_url: must begin"),
        ({"shop": {"client": "two words"}}, "sources.shop.client: use up to"),
        ({"shop": {}, "twin": {}}, "shop and twin read the same table"),
    ],
)
def test_bad_settings_name_their_cause(sources, words):
    usual = {"database_url": "postgres://shop", "account": "acme"}
    with pytest.raises(BadSettings, match=words):
        check_settings({"database_url": "postgres://", "sources": {name: usual | one for name, one in sources.items()}})
