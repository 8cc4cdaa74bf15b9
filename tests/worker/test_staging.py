"""`allow_recipients` stops every other recipient, also in a copy of production's database."""

import base64

import pytest

from outboxd.config.settings import load_settings
from outboxd.errors import BadSettings
from outboxd.mail.allowlist import parse_allowlist
from outboxd.oncall import doctor, status
from outboxd.oncall.context import AdminContext
from outboxd.store.queue import workers
from outboxd.store.queue.workers import Heartbeat
from tests.jobs.receiver import Receiver
from tests.jobs.steps import finish, subscribe
from tests.support.outbox import ending
from tests.support.resend import Resend
from tests.support.site import new_key
from tests.support.waiting import wait_until

NOT_ALLOWED = "suppressed: not in allow_recipients"


@pytest.fixture
def read(monkeypatch, tmp_path):
    def read(toml="", **variables):
        (tmp_path / "outboxd.toml").write_text(f'database_url = "postgres://"\n{toml}')
        monkeypatch.setenv("OUTBOXD_CONFIG", str(tmp_path / "outboxd.toml"))
        for name, value in variables.items():
            monkeypatch.setenv(f"OUTBOXD_{name.upper()}", value)
        return load_settings().allow_recipients

    return read


@pytest.mark.parametrize(
    "given",
    [
        '["Ada@Example.org", "@Bücher.example"]',
        "ada@example.org, bücher.example,",
        "ADA@example.org\n*@xn--bcher-kva.example",
    ],
)
def test_a_list_is_read_as_people_write_it(read, tmp_path, given):
    (tmp_path / "list").write_text(given)
    from_toml = read(f"allow_recipients = {given if given[0] == '[' else repr(given.replace(chr(10), ' '))}")
    assert from_toml == read(f"allow_recipients_file = '{tmp_path}/list'") == read(allow_recipients=given)
    assert from_toml.entries == {"ada@example.org", "@xn--bcher-kva.example"}


def test_only_whole_addresses_and_whole_domains_match():
    allowlist = parse_allowlist(["ada@example.org", "@example.com"])
    assert all(map(allowlist.allows, ["ADA@example.org", "Anyone@example.com"]))
    others = ["ada+x@example.org", "nada@example.org", "a@sub.example.com", "a@myexample.com", '"a@example.com"@b.test']
    assert not any(map(allowlist.allows, others))


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"allow_recipients": bad}
            for bad in ("", " ", ",", "null", "*", "*.example.com", "[a@b.test]", '[""]', "a@")
        ),
        {"allow_recipients_file": ""},
        {"allow_recipients__0": "ada@example.org"},
        {"allowed_recipients": "ada@example.org"},
        *({"toml": f"allow_recipients = {bad}"} for bad in ('""', "false", "[1]", "{}")),
    ],
)
def test_an_empty_or_bad_value_is_refused(read, settings):
    with pytest.raises(BadSettings, match=r"(?i)allow_recipients"):
        read(**settings)


def test_no_list_means_everyone_and_an_empty_list_nobody(read):
    assert read() is None
    for allowlist in (read("allow_recipients = []"), read(allow_recipients="[]")):
        assert allowlist
        assert not allowlist.allows("ada@example.org")


def test_a_copy_of_productions_data_reaches_only_the_allowed(outbox, relay):
    with Receiver() as receiver:
        subscribe(outbox, receiver.url)
        finish(outbox, to="sent@customer.test")
        finish(outbox, "deferred", 12, to="retrying@customer.test")
        [pinned] = outbox.accept(to="pinned@customer.test")
        outbox.settle(ending(*outbox.claim(dedupe_seconds=3600), "unknown"))
        assert outbox.count("outbox WHERE pinned_to = 'main'") == 1
        outbox.accept(5, to="expiring@customer.test", expires_in=0.001)
        outbox.accept(to="to@customer.test", cc=["Cc@Example.com", "cc@customer.test"], bcc="bcc@customer.test")
        raw = base64.b64encode(b"To: header@example.com\r\nSubject: Raw\r\n\r\nHello").decode()
        outbox.accept(raw=raw, to=["raw@customer.test", "raw@example.com"], subject=None, text=None)
        outbox.sql("UPDATE outbox SET due_at = now()")

        outbox.settings["providers"] = {"main": relay.settings(dedupe_header="X-Key", dedupe_seconds=3600)}
        outbox.start_worker(allow_recipients="example.com")
        outbox.wait_until_drained()
        outbox.cli("replay", pinned, "--allow-duplicates", "--reason", "Test", "--yes")
        outbox.wait_until_drained()
        wait_until(lambda: not outbox.count("webhook_events WHERE state = 'pending'"))

    allowed = ["Cc@example.com", "raw@example.com"]
    assert sorted(address for copy in relay.copies for address in copy.recipients) == allowed
    assert sorted(request.event["data"]["recipient"] for request in receiver.requests) == allowed
    assert outbox.count("webhook_events") == len(allowed) + outbox.count("webhook_events WHERE state = 'failed'") == 3
    assert (outbox.count("outcomes WHERE cause = %s", NOT_ALLOWED), outbox.count("suppressions")) == (20, 0)
    shown = outbox.cli("status").stdout  # It exits with 0, and has no list in its own settings.
    assert "allow_recipients is set, and allows mail to only @example.com." in shown
    assert "allow_recipients" in outbox.cli_json("explain", pinned)["next_steps"][0]["text"]


def test_on_call_is_warned_of_a_worker_without_the_list(outbox):
    def shown(own=None):
        found = status.read(AdminContext(outbox.database, {}, "test", allowlist=own))
        warned = [one.text for one in found.problems if one.rule == "allow_recipients"]
        levels = [one.level for one in doctor.check_allowlist(outbox.database, own)]
        return found.allow_recipients and found.allow_recipients.entries, warned, levels

    assert shown(parse_allowlist([])) == ([], [], ["note"])
    outbox.database.run(workers.register, Heartbeat(new_key(), "open", "1", False, 0, {}, None))
    assert shown() == (None, [], [])
    outbox.database.run(workers.register, Heartbeat(new_key(), "limited", "1", False, 0, {}, ["@example.com"]))
    warning = "allow_recipients is set, but these workers send to everyone: open"
    assert shown() == (["@example.com"], [warning], ["note", "warning"])


def test_resend_is_told_of_no_other_recipient(outbox):
    outbox.accept(to="to@customer.test", cc=["cc@example.com", "cc@customer.test"], bcc="bcc@customer.test")
    with Resend() as resend:
        outbox.start_worker("--no-jobs", providers={"main": resend.settings()}, allow_recipients=["@example.com"])
        outbox.wait_until_drained()
    [copy] = resend.copies
    assert (copy.recipients, b"customer.test" in copy.raw) == (["cc@example.com"], False)
