"""Streams on the command line, in the admin API and in the console."""

from outboxd.oncall import doctor
from outboxd.store import counts
from outboxd.store.queue.claims import Partition

PATH = "/v1/accounts/acme/streams"


def settings_of(stream):
    return [stream[field] for field in ("name", "priority", "route", "daily_quota", "unsubscribe")]


def changes(night):
    return [row["action"] for row in night.sql("SELECT action FROM audit WHERE action LIKE 'stream.%' ORDER BY id")]


def test_the_command_line_creates_changes_and_deletes(night):
    options = ("--priority", "LOW", "--provider", " Bulk", "--provider", "main", "--daily-quota", 9, "--unsubscribe")
    created = night.json("streams", "create", "acme", "Digests", *options)
    assert settings_of(created) == ["digests", "low", ["bulk", "main"], 9, True]
    assert "streams update" in night.command("streams", "create", "acme", "digests", code=1).err

    night.command("streams", "update", "acme", "digests", "--provider", "", "--daily-quota", 0)
    assert [settings_of(one) for one in night.json("streams", "list")] == [["digests", "low", [], None, True]]

    night.command("streams", "delete", "acme", "digests")
    assert night.json("streams", "list", "acme") == []
    for verb in ("update", "delete"):
        assert "acme has no stream named digests" in night.command("streams", verb, "acme", "digests", code=1).err
    assert settings_of(night.json("streams", "create", "acme", "digests")) == ["digests", "normal", [], None, False]
    assert changes(night) == ["stream.create", "stream.update", "stream.delete", "stream.create"]


def test_put_and_delete_are_safe_to_repeat(night, as_admin):
    wanted = {"priority": "low", "route": ["Main"], "daily_quota": 9}
    first, again = (as_admin.put(f"{PATH}/digests", json=wanted) for _ in range(2))
    assert (first.status_code, again.status_code, as_admin.get(PATH).json()) == (201, 200, [first.json()])

    as_admin.put(f"{PATH}/digests", json={"route": ["main"]})
    assert settings_of(as_admin.get(f"{PATH}/digests").json()) == ["digests", "normal", ["main"], None, False]
    for name, body in [("a b", {}), ("a", {"route": ["a,b"]}), ("a", {"daily_quota": 0}), ("a", {"quota": 1})]:
        assert as_admin.put(f"{PATH}/{name}", json=body).status_code == 422
    assert as_admin.put("/v1/accounts/nobody/streams/a").status_code == 404

    assert [as_admin.delete(f"{PATH}/digests").status_code for _ in range(2)] == [204, 204]
    assert as_admin.get(f"{PATH}/digests").status_code == 404
    assert changes(night) == ["stream.create", "stream.update", "stream.delete"]


def test_filters_and_stats_tell_streams_apart(night):
    night.add_stream("digests"), night.add_stream("resets")
    night.mail("sent", 3, stream="digests"), night.mail("sent", stream="resets"), night.mail("sent")
    night.database.run(counts.merge, 100)
    failed, waiting = night.failed(stream="digests"), night.accept(2, stream="digests")
    night.accept(stream="resets")

    rows = night.json("stats", "--by", "stream")["rows"]
    figures = [(row["stream"], row["accepted"], row["sent"], row["failed"]) for row in rows]
    assert figures == [("", 1, 1, 0), ("digests", 6, 3, 1), ("resets", 2, 1, 0)]
    assert night.json("stats", "--stream", "Resets")["total"]["accepted"] == 2
    assert "No stream is named digest." in night.command("cancel", "--stream", "digest", "--dry-run", code=1).err

    night.command("replay", "--stream", "digests", "--state", "failed", "--reason", "test", "--yes")
    assert night.count("outbox WHERE stream = 'digests'") == 3
    night.command("cancel", "--stream", "digests", "--reason", "test", "--yes")
    assert set(night.json("list", "--state", "cancelled", "--ids")) == {*failed, *waiting}


def test_a_route_that_no_worker_has_is_blamed_on_its_stream(night):
    night.add_stream("digests", route=["typo"])
    night.heartbeat()
    [stuck], [fine] = night.accept(stream="digests"), night.accept()

    [problem] = night.json("status", code=2)["problems"]

    assert "1 message of the stream digests of acme, because none has the provider typo" in problem["text"]
    assert "outboxd streams update acme digests --provider" in problem["advice"]["text"]
    assert night.json(*problem["advice"]["command"].split()[1:], "--ids") == [stuck]
    assert "because none has the provider typo" in night.json("explain", stuck)["why"]
    assert "waits its turn" in night.json("explain", fine)["why"]
    [finding] = [one for one in doctor.check_database(night.database) if one.check == "routes"]
    assert "the stream digests of acme names typo" in finding.text

    night.command("streams", "update", "acme", "digests", "--provider", "main")
    assert night.json("status")["level"] == "ok"
    assert [one.delivery.message_id for one in night.claim(partition=Partition(route=("main",)))] == [stuck]


def test_the_console_adds_edits_and_deletes_a_stream(night, open_console):
    page = open_console("/accounts/acme", "admin")
    section = page.locator("#streams")

    def press(name):
        with page.expect_navigation():
            section.get_by_role("button", name=name).click()

    section.get_by_label("Stream", exact=True).fill("Weekly digest")
    section.get_by_label("Only these providers").fill("bulk, main")
    press("Add stream")
    assert "must be a stream's name" in page.get_by_role("alert").inner_text()
    section.get_by_label("Stream", exact=True).fill("digests")
    press("Add stream")

    page.get_by_label("Edit digests").click()
    section.get_by_role("button", name="Save stream").wait_for()
    section.get_by_label("Messages a day").fill("500")
    press("Save stream")
    assert settings_of(night.json("streams", "list")[0]) == ["digests", "normal", ["bulk", "main"], 500, False]

    with page.expect_navigation():
        page.get_by_label("Edit digests").click()
    press("Delete stream")
    assert night.json("streams", "list") == []
