"""Lists and `explain` say what became of the recipients, and searches take what people type."""

import shlex

import pytest

from outboxd.auth.secrets import hash_secret
from outboxd.errors import NotFound
from outboxd.oncall import search
from outboxd.services import cancel

BOTH = ["ada@example.org", "-bo@example.net"]


def test_a_bounce_leads_and_the_command_lifts_its_suppression(night):
    [fine] = night.mail("sent", to="cy@example.org")
    message_id = night.bounced(to=BOTH)

    [row] = [line for line in night.command("list").out.splitlines() if message_id in line]
    assert row.split()[1] == "bounced"
    assert "-bo@example.net +1" in row
    assert "550 5.1.1 User unknown; -bo@example.net is suppressed" in row
    assert night.command("explain", message_id).out.startswith("bounced: It did not reach -bo@example.net.")
    assert night.json("explain", fine)["next_steps"] == [{"text": "Nothing to do."}]

    night.command(*shlex.split(night.json("explain", message_id)["next_steps"][0]["command"])[1:])
    assert (night.count("suppressions"), night.json("explain", message_id)["outcome"]["suppressions"]) == (0, [])


def test_the_filter_by_recipient_state(night):
    bounced, [failed], [queued] = night.bounced(to=BOTH), night.failed(), night.accept()
    searches = {
        ("Bounced",): [bounced],
        ("failed, pending",): [queued, failed],
        ("complained",): [],
        ("bounced", "--recipient", "ada@example.org"): [],
        ("bounced", "--recipient", "@Example.NET"): [bounced],
        ("bounced", "--cause", "No such"): [bounced],
        ("sent", "--cause", "No such"): [],
    }
    for arguments, expected in searches.items():
        assert night.command("list", "--ids", "--recipient-state", *arguments).out.split() == expected, arguments
    assert night.json("replay", "--recipient-state", "failed", "--dry-run")["preview"]["count"] == 1
    assert "filter by recipient state" in night.command("list", "--state", "bounced", code=1).err


def test_the_search_box_takes_what_people_type(night):
    [order] = night.accept(to="SRS0=x=y@shop.example.com", metadata={"order": "1042", "buyer": "bo@example.net"})
    [other] = night.accept(to="ada@example.com")
    [local] = night.accept(to="root@localhost")
    request_id = f"{other[:14]}7000-8000-000000000000"
    night.sql(
        "UPDATE audit SET detail = jsonb_build_object('request_id', %s::text) WHERE message_id = %s", request_id, other
    )
    searches = {
        local: ["@localhost"],
        order: ["order = 1042", "order: 1042", '"order": "1042"', "buyer=bo@example.net", "srs0=x=y@shop.example.com"],
        other: ["@example.com", "*@EXAMPLE.com", "example.com", "mailto:ada@example.com", f"Request-Id: {request_id}"],
    }
    for expected, texts in searches.items():
        for typed in texts:
            found = search.search(night.context, night.database.run(search.interpret, typed), 10).messages
            assert [message.id for message in found] == [expected], typed
    with pytest.raises(NotFound, match="You can also search for an address"):
        night.database.run(search.interpret, "1042")


def test_the_audit_filter_takes_what_people_type(night):
    [message_id] = night.accept()
    night.command("pause", "main", "--reason", "Ticket 7")
    night.database.run(cancel.erase, hash_secret(night.key), message_id)
    searches = {
        (): ["provider.pause"],
        ("--action", "erase"): ["erase"],
        ("--action", "Cancelled"): ["cancel"],
        ("--action", "pause"): ["provider.pause"],
        ("--action", "provider paused"): ["provider.pause"],
        ("--about", "provider = main"): ["provider.pause"],
        ("--about", "ticket"): ["provider.pause"],
        ("--about", message_id): ["erase", "cancel", "accept"],
    }
    for arguments, expected in searches.items():
        assert [entry["action"] for entry in night.json("audit", *arguments)] == expected, arguments
    assert "name a message" in night.command("audit", "--action", "accepted", code=1).err


def test_each_stage_lists_what_status_counts(night):
    night.retrying(4), night.accept(2), night.claim(), night.accept(1)
    backlog = night.json("status", code=2)["backlog"]
    listed = {stage: len(night.json("list", "--stage", stage)) for stage in ("due", "sending", "later")}
    assert listed == {stage: backlog[stage] for stage in listed} == {"due": 1, "sending": 2, "later": 4}
