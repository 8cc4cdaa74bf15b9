"""`outboxd webhooks`, `suppressions` and `prune`."""

import json

import pytest
from standardwebhooks import Webhook
from typer.testing import CliRunner

from outboxd.errors import NotFound
from outboxd_cli.main import build
from tests.jobs.steps import deliver, finish


@pytest.fixture
def run(outbox):
    app = build(["webhooks", "suppressions", "prune"])

    def run(*arguments, exit_code=0):
        environment = {"OUTBOXD_DATABASE_URL": outbox.database_url, "COLUMNS": "300"}
        done = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
        assert done.exit_code == exit_code, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.output

    return run


def test_on_call_registers_lists_rotates_replays_and_removes(outbox, receiver, run):
    added = run("webhooks", "add", "acme", f" {receiver.url}\n", "--event", "failed, email.sent", "--json")
    [message_id] = finish(outbox)
    [listed] = run("webhooks", "list", "--json")
    assert (listed["url"], listed["types"], listed["pending"]) == (receiver.url, ["sent", "failed"], 1)
    deliver(outbox)
    [event] = run("webhooks", "events", "--message", message_id, "--state", "delivered", "--json")
    assert "HTTP 204" in run("webhooks", "events", "--endpoint", added["id"])

    rotated = run("webhooks", "rotate", added["id"], "--json")
    assert run("webhooks", "replay", event["id"], "--reason", "lost by the shop", "--json") == {"replayed": 1}
    deliver(outbox)

    first, again = receiver.requests
    assert first.id == again.id == event["id"]
    assert Webhook(rotated["secret"]).verify(again.body, again.headers)
    run("webhooks", "disable", added["id"])
    assert "disabled" in run("webhooks", "list", "acme")
    with pytest.raises(NotFound, match="enabled endpoint"):
        run("webhooks", "replay", event["id"])
    run("webhooks", "enable", added["id"])
    run("webhooks", "remove", added["id"])
    assert run("webhooks", "list", "--json") == []
    with pytest.raises(NotFound):
        run("webhooks", "enable", added["id"])
    audit_trail = outbox.sql("SELECT action, detail FROM audit WHERE action LIKE 'webhook.%' ORDER BY id")
    assert [row["action"][8:] for row in audit_trail] == ["add", "rotate", "replay", "disable", "enable", "remove"]
    assert "whsec_" not in str(audit_trail) + str(outbox.sql("SELECT * FROM webhook_endpoints"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["webhooks", "add", "acme", "shop.example.com/hooks"], "must be a URL"),
        (["webhooks", "add", "acme", "https://a:b@shop.example.com"], "no user name"),
        (["webhooks", "add", "acme", "https://shop.example.com:99999"], "must be a URL"),
        (["webhooks", "add", "acme", "https://shop.example.com", "--event", "opened"], "choose among"),
        (["webhooks", "replay"], "name some events"),
        (["suppressions", "add", "acme", "nobody"], "with an @"),
    ],
)
def test_bad_input_is_refused_with_its_cause(run, arguments, complaint):
    assert complaint in run(*arguments, exit_code=2)


def test_an_operator_adds_lists_and_removes_suppressions(outbox, run):
    assert "Added: 2" in run(
        "suppressions", "add", "acme", "Ada <ADA@example.org>", "b@example.org", "--reason", "asked"
    )
    assert "Already suppressed: 1" in run("suppressions", "add", "acme", "ada@example.org")
    outbox.accept()
    assert outbox.claim()[0].suppressed == {"ada@example.org": "asked"}
    assert "asked" in run("suppressions", "list", "acme", "Ada@example.org")

    assert "Removed: 1. Not suppressed: 1" in run("suppressions", "remove", "acme", "ada@example.org", "c@example.org")

    assert [one["address"] for one in run("suppressions", "list", "acme", "--json")] == ["b@example.org"]


def test_prune_does_by_hand_what_the_job_does(outbox, run):
    finish(outbox, count=2)
    outbox.sql("UPDATE outcomes SET changed_at = now() - interval '31 days'")
    assert run("prune", "--json")["contents"] == 2
    assert (outbox.count("contents"), outbox.count("audit WHERE action = 'prune'")) == (0, 1)
    assert "histories" in run("prune")
