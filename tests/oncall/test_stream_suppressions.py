"""Suppressions for one stream and for erased people, at sending and wherever they are shown."""

import json

import pytest

from outboxd.delivery.event_formats import mailgun, sendgrid, updates
from outboxd.delivery.provider_events import ProviderEvent
from outboxd.oncall import unsubscribe_doctor
from outboxd.services import ingest_event, streams
from outboxd.store import suppressions
from tests.jobs.samples import DEAD, mailgun_event, sendgrid_event
from tests.jobs.steps import finish, queued_events, subscribe
from tests.support.outbox import ending

ADA = "ada@example.org"
STREAMS = ("digest", "receipts", None)


@pytest.fixture(autouse=True)
def _streams(night):
    for name in filter(None, STREAMS):
        night.database.run(streams.create, "test", "acme", name, {})


def stopped(night):
    """Returns the streams in which a new mail to Ada is suppressed."""
    for stream in STREAMS:
        night.accept(to="ADA@example.org", stream=stream)
    claimed = night.claim()
    night.settle(*(ending(one, "sent") for one in claimed))
    return {one.delivery.stream for one in claimed if one.suppressed}


def notification_id(night, **fields):
    [message_id] = finish(night, **fields)
    return night.sql("SELECT notification_id::text AS id FROM messages WHERE id = %s", message_id)[0]["id"]


def listed(night, *arguments, account="acme"):
    return [(one["address"], one["stream"]) for one in night.json("suppressions", "list", account, *arguments)]


@pytest.mark.parametrize(
    ("stream", "update", "expected"),
    [
        ("digest", updates.complained(ADA), {"digest"}),
        (None, updates.complained(ADA), set(STREAMS)),
        ("digest", updates.bounced(ADA, "hard", DEAD, permanent=True), set(STREAMS)),
        (None, updates.unsubscribed(ADA), set()),
    ],
)
def test_how_much_an_event_stops(night, stream, update, expected):
    night.database.run(
        ingest_event.receive, "main", ProviderEvent(notification_id(night, stream=stream), None, [update])
    )
    assert stopped(night) == expected


def test_an_unsubscribe_at_a_provider_counts_once(night):
    subscribe(night)
    ours = {"notification_id": notification_id(night, stream="digest")}
    batch = json.dumps([sendgrid_event(kind, ours) for kind in ("unsubscribe", "group_unsubscribe")])
    events = sendgrid.read(batch.encode()) + mailgun.read(mailgun_event("unsubscribed", ours).encode())
    assert [event.updates for event in events] == [[updates.unsubscribed(ADA)]] * 3
    night.database.run(ingest_event.receive, "main", *events)
    assert [event["type"] for event in queued_events(night)] == ["email.sent", "email.unsubscribed"]
    assert stopped(night) == {"digest"}


def test_an_erased_address_still_matches_and_is_not_written_back(night):
    night.add_account("other")
    for account in ("acme", "other"):
        night.command("suppressions", "add", account, ADA, "--reason", "Ada Lovelace phoned")
    assert night.database.run(suppressions.erase, "Ada@example.org", 1) == 1
    [entry] = night.json("suppressions", "list", "acme", ADA)
    assert (entry["erased"], entry["cause"], listed(night, account="other")) == (
        True,
        "the cause was erased",
        [(ADA, None)],
    )
    assert stopped(night) == set(STREAMS)

    last_entry = night.sql("SELECT max(id) FROM audit")[0]["max"]
    night.command("suppressions", "remove", "acme", ADA)
    night.command("suppressions", "import", "acme", "-", "--stream", "digest", input=ADA)
    assert listed(night) == [(entry["address"], "digest")]
    assert night.count("audit WHERE id > %s AND CAST(detail AS text) LIKE '%%@%%'", last_entry) == 0
    assert stopped(night) == {"digest"}
    night.command("suppressions", "remove", "acme", entry["address"])
    assert stopped(night) == set()

    assert night.database.run(suppressions.erase, ADA) == 1
    assert listed(night, account="other") == [(entry["address"], None)]


def test_each_entry_is_paged_explained_and_lifted_by_itself(night):
    [message_id] = night.accept(stream="digest")
    for stream in STREAMS:
        night.command("suppressions", "add", "acme", ADA, *(["--stream", stream.title()] if stream else []))
    assert (
        "no stream named diggest"
        in night.command("suppressions", "add", "acme", ADA, "--stream", "diggest", code=1).err
    )
    assert f"--after {ADA}/digest" in night.command("suppressions", "list", "acme", "--limit", 2).err
    assert listed(night, "--after", f"{ADA}/digest") == [(ADA, "receipts")]
    assert listed(night, "--stream", "-") == [(ADA, None)]

    found = night.json("explain", message_id)["outcome"]["suppressions"]
    assert [one["stream"] for one in found] == [None, "digest"]
    night.command(*found[0]["command"].split()[1:])
    assert listed(night) == [(ADA, "digest"), (ADA, "receipts")]
    night.command("suppressions", "remove", "acme", "--stream", "digest", "--yes", "--reason", "asked")
    assert listed(night) == [(ADA, "receipts")]


@pytest.mark.parametrize("erased", [False, True])
def test_a_replays_preview_counts_only_the_mail_that_would_be_stopped(night, erased):
    for stream in STREAMS:
        finish(night, "refused", stream=stream)
    night.command("suppressions", "add", "acme", ADA, "--stream", "digest")
    if erased:
        night.database.run(suppressions.erase, ADA)
    assert "A recipient of 1 message is suppressed" in night.command("replay", "--state", "failed", "--dry-run").out


def test_an_export_is_safe_in_a_spreadsheet_and_imports_whole(night):
    night.command("suppressions", "add", "acme", "=1+1@example.org", "'-a@example.org", "--reason", "@SUM(1), é")
    night.command("suppressions", "add", "acme", ADA, "bob@example.org", "--stream", "digest")
    night.database.run(suppressions.erase, ADA, 1)
    file = night.cli("suppressions", "export", "acme").stdout
    assert "\n'=1+1@example.org,,\"'@SUM(1), é\"," in file
    night.add_account("other")
    assert "no stream of that name" in night.command("suppressions", "import", "other", "-", input=file, code=1).out
    night.database.run(streams.create, "test", "other", "digest", {})
    night.command("suppressions", "import", "other", "-", input=file)
    assert listed(night, account="other") == listed(night)
    assert len(listed(night, ADA, account="other")) == 1


def test_the_admin_api_adds_lists_and_lifts_by_stream(night, as_admin):
    path = "/v1/accounts/acme/suppressions"
    for stream in STREAMS:
        assert as_admin.post(path, json={"address": f"Ada <{ADA}>", "stream": stream}).json()["stream"] == stream
    first = as_admin.get(path, params={"limit": 2}).json()
    [last] = as_admin.get(path, params={"cursor": first["next_cursor"]}).json()["suppressions"]
    assert (first["total"], last["stream"]) == (3, "receipts")
    for typo in ("steam=digest", "stream="):
        assert as_admin.delete(f"{path}/{ADA}?{typo}").status_code == 422
    viewer = {"Authorization": f"Bearer {night.operator('bob', 'viewer')}"}
    assert as_admin.delete(f"{path}/{ADA}", headers=viewer).status_code == 403
    assert as_admin.delete(f"{path}/{ADA}?stream=digest").status_code == 204
    assert listed(night) == [(ADA, None), (ADA, "receipts")]
    as_admin.delete(f"{path}/{ADA}")
    assert listed(night) == []


def test_a_missing_public_url_is_named_when_a_stream_needs_it(night):
    def levels(public_url):
        return [finding.level for finding in unsubscribe_doctor.check_links(night.database, public_url)]

    assert levels(None) == []
    assert "Set public_url" in night.command("streams", "update", "acme", "digest", "--unsubscribe").err
    assert levels(None) + levels("http://localhost") + levels("https://a.io") == ["error", "warning", "ok"]
    assert "acme/digest" in night.cli("doctor", check=False).stdout
