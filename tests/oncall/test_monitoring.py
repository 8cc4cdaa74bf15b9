import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from outboxd.oncall.context import AdminContext
from outboxd.store.db import Database
from outboxd.store.reports import samples
from outboxd_api.admin import sampler
from outboxd_api.admin.console import charts
from outboxd_api.admin.gauges import FleetGauges
from outboxd_cli.local.ports import HOST, free_port

ROOT = Path(__file__).parents[2]
ALERTS = (ROOT / "deploy/alerts.yaml").read_text()
DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], cwd=ROOT / "deploy", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.needs("promtool")
def test_promtool_passes_the_alerts_their_tests_and_the_dashboards_queries(tmp_path):
    promtool("check", "rules", "--lint-fatal", "alerts.yaml")
    promtool("test", "rules", "alerts_test.yaml")
    rules = [
        {"record": f"panel:{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(QUERIES)
    ]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yaml")


def test_each_alert_is_tested_and_links_to_a_section_with_symptom_confirm_and_fix():
    _, *sections = re.split(r"(?m)^#+ ", (ROOT / "docs/runbook.md").read_text())
    by_anchor = {section.partition("\n")[0].lower().replace(" ", "-"): section for section in sections}
    _, *alerts = ALERTS.split("- alert: ")
    assert len(alerts) >= 4
    for alert in alerts:
        section = by_anchor[re.search(r"runbook_url: docs/runbook.md#(\S+)", alert)[1]]
        assert all(word in section for word in (alert.split()[0], "**Symptom.**", "**Confirm.**", "**Fix.**"))
        assert f"alertname: {alert.split()[0]}" in (ROOT / "deploy/alerts_test.yaml").read_text()


def test_every_metric_in_the_alerts_and_dashboard_is_exported_with_bounded_labels(site):
    ports = free_port(), free_port()
    site.start_api("--metrics-port", ports[0])
    site.start_server("admin", "--metrics-port", ports[1])
    worker = site.start_worker()
    site.wait_for_state(site.send(), "sent")

    exported = []
    for port in (*ports, worker.port):
        assert httpx.get(f"http://{HOST}:{port}/healthz", trust_env=False).status_code == 200
        page = httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False).text
        exported += [sample for family in text_string_to_metric_families(page) for sample in family.samples]

    ours = [sample for sample in exported if sample.name.startswith("outboxd_")]
    used = " ".join([ALERTS, *QUERIES])
    assert set(re.findall(r"outboxd_\w+", used)) <= {sample.name for sample in ours}
    for name, label, value in re.findall(r'(outboxd_\w+)\{(\w+)="(\w+)"', used):
        assert any(sample.name == name and sample.labels[label] == value for sample in ours), (name, label, value)
    labels = {label for sample in ours for label in sample.labels}
    assert labels <= {"provider", "result", "state", "stage", "method", "route", "status", "le", "replayed", "what"} | {
        "priority",
        "rule",
        "level",
    }


def gauges(context):
    return {(s.name, *s.labels.values()): s.value for family in FleetGauges(context).collect() for s in family.samples}


def test_the_gauges_tell_the_truth(night):
    night.held(2), night.accept(3), night.heartbeat("535 Bad credentials")
    night.sql("UPDATE outbox SET due_at = now() - interval '10 minutes'")
    found = gauges(night.context)
    assert found["outboxd_oldest_due_seconds",] >= 600
    assert (found["outboxd_unsent_messages", "held"], found["outboxd_backlog_messages", "due"]) == (2, 3)
    assert [found["outboxd_provider_state", "main", state] for state in ("backing_off", "healthy")] == [1, 0]


def test_without_a_database_no_gauge_pretends_to_be_zero():
    with Database(f"postgresql://{HOST}:{free_port()}/none") as away:
        assert gauges(AdminContext(away, {}, "test")) == {("outboxd_database_up",): 0}


def test_samples_fill_in_the_past_count_nothing_twice_and_trim_themselves(night):
    night.mail("sent", 3)
    night.sql("UPDATE attempts SET finished_at = now() - interval '5 hours'")
    night.failed(2)
    night.sql("INSERT INTO samples VALUES (now() - interval '8 days', 9, 9, 9, 9, 9, 9, 9)")
    for _ in range(2):
        while not night.database.run(sampler.sample):
            pass

    period = charts.PERIODS["6h"]
    flow, _, failures = charts.charts(night.database.run(samples.series, *period), period)

    assert (flow.legend, failures.legend["refused"]) == ({"accepted": "5", "sent": "3"}, "2")
    assert [segment.height for column in flow.columns for segment in column.segments] == [50]
    assert night.sql("SELECT now() - min(minute) AS age FROM samples")[0]["age"] < timedelta(days=2)
