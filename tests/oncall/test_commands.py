import os
import pty
import subprocess
import sys

import pytest

from tests.oncall.night import REJECTED
from tests.support.pgbouncer import PgBouncer

GO = ("--reason", "fixed", "--yes")
HOSTILE = "550 \x1b[2J\x1b]0;owned\x07 [bold red]x[/] \u202egnp.exe"


def test_each_filter_narrows_the_list(night):
    [old] = night.mail("sent", to="Grace_H@example.org", metadata={"order": "a=1"})
    night.sql("UPDATE messages SET accepted_at = now() - interval '3 hours'")
    [shop] = night.accept(bearer=night.add_account("shop")[1], to="graceXh@example.org")
    night.attempt("refused", provider="backup")
    [held] = night.held()
    searches = {
        (): [held, shop, old],
        ("--state", "Held, failed"): [held, shop],
        ("--state", "sent", "--state", "held"): [held, old],
        ("--account", "shop"): [shop],
        ("--recipient", " Grace <grace_h@EXAMPLE.org>"): [old],
        ("--provider", "backup"): [shop],
        ("--cause", "REJECTED BY"): [shop],
        ("--cause", "%"): [],
        ("--metadata", "order=a=1"): [old],
        ("--since", "2h"): [held, shop],
        ("--until", "1 hour 30 min ago"): [old],
        ("--since", "2001-01-01", "--limit", "1"): [held],
    }
    for arguments, expected in searches.items():
        assert night.command("list", "--ids", *arguments).out.split() == expected, arguments


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["list", "--state", "dead"], "must be one of queued"),
        (["list", "--since", "lately"], "since: must be an age"),
        (["list", "--since", "999999999w"], "since: must be an age"),
        (["list", "--account", "acne"], "No account is named acne"),
        (["list", "--provider", "mian"], "The providers are: backup, main"),
        (["list", "--metadata", "order"], "name=value"),
        (["list", "--cause", "\udcff"], "cause: is not text"),
        (["list", "--run", "99999999999999999999"], "There is no run"),
        (["explain", "nothing"], "No message has that"),
        (["replay", *GO], "name the messages to replay"),
        (["cancel", *GO], "name the messages to cancel"),
        (["cancel", "--account", "", *GO], "account: is empty"),
        (["replay", "--state", "failed", "--yes", "--reason", " "], "reason: is empty"),
        (["replay", "--state", "failed", "--rate", "nan", *GO], "rate: must be"),
        (["pause", "mian", "--reason", "x"], "No provider is named mian"),
    ],
)
def test_bad_input_is_named(night, arguments, complaint):
    assert complaint in night.command(*arguments, code=1).err


def test_explain_takes_every_kind_of_id_as_people_paste_it(night):
    [message_id] = night.accept()
    night.attempt("sent", "250 Ok", provider_id="4XyZ12")
    message = night.view(message_id)
    for reference in (
        f" {message_id.upper()} ",
        message.notification_id,
        f"<{message.notification_id}@example.com>",
        f"Message-ID: <{message.notification_id}@example.com>",
        "4XyZ12",
        f'"{message.idempotency_key}"',
    ):
        assert night.json("explain", reference)["id"] == message_id


def test_a_reference_that_fits_two_messages_names_both_and_replays_neither(night):
    message_ids = night.accept(2)
    night.attempt("refused", provider_id="Q1")
    assert all(message_id in night.command("explain", "Q1", code=1).err for message_id in message_ids)
    assert "fits several" in night.command("replay", "Q1", *GO, code=1).out


def test_explain_tells_the_whole_story_and_the_next_safe_step(night):
    [message_id] = night.failed(if_unsure="hold")
    assert night.json("explain", message_id)["next_steps"][0]["command"] == f"outboxd replay {message_id}"
    night.command("replay", message_id, *GO)
    assert "no worker is running" in night.json("explain", message_id)["why"]
    night.heartbeat()
    assert "waits its turn at low priority" in night.json("explain", message_id)["why"]
    night.attempt("unknown")

    story = night.json("explain", message_id)

    assert [event["what"] for event in story["timeline"]] == ["accepted", "refused", "replayed", "unknown"]
    assert [step["command"].split(message_id) for step in story["next_steps"]] == [
        ["outboxd resolve ", " --as sent"],
        ["outboxd replay ", " --allow-duplicates"],
    ]
    assert REJECTED in night.command("explain", message_id).out


def test_mail_tied_to_a_paused_provider_says_so(night):
    night.heartbeat()
    [covered] = night.covered()
    assert "Its next attempt is at" in night.json("explain", covered)["why"]
    night.command("replay", covered, *GO), night.command("pause", "main", "--reason", "incident")
    assert "Only main may send it" in (why := night.json("explain", covered)["why"])
    assert why.endswith("paused: incident")


def test_without_a_terminal_or_yes_an_action_only_shows_its_preview(night):
    [message_id] = night.failed()
    done = night.command("replay", message_id, "--reason", "fixed", input="y\n", code=1)
    assert "1  never sent" in done.out
    assert "--yes" in done.err
    night.command("replay", message_id, *GO, "--dry-run")
    night.command("replay", message_id, "--yes", code=2)
    assert (night.state(message_id), night.count("runs")) == ("failed", 0)


def test_a_terminal_is_asked_and_shown_progress_even_when_ids_are_piped_in(night):
    [message_id] = night.failed()
    keyboard, terminal = pty.openpty()
    # Opening its terminal by name makes that the new session's own, which /dev/tty then means.
    line = f"echo {message_id} | {sys.executable} -m outboxd_cli replay - >{os.ttyname(terminal)} 2>&1"
    shell = ["sh", "-c", f"exec <{os.ttyname(terminal)}; {line}"]
    os.write(keyboard, b"y\nrelay fixed\n")
    subprocess.run(shell, env=night.environment() | {"TERM": "xterm"}, start_new_session=True, check=True, timeout=60)
    screen = os.read(keyboard, 65_536).decode()
    os.close(keyboard), os.close(terminal)
    assert "Replay 1 message? [y/N]" in screen
    assert "1/1" in screen
    assert night.json("audit")[0]["reason"] == "relay fixed"


@pytest.mark.parametrize("dash", [["-"], []])
def test_ids_come_from_standard_input_as_a_spreadsheet_saves_them(night, dash):
    first, second, _ = night.failed(3)
    night.command("replay", *dash, *GO, input=f'\ufeff"{first}",\r\n\r\n{second}\r\n{first}')
    assert night.states() == {"queued": 2, "failed": 1}


def test_empty_standard_input_never_means_everything(night):
    night.failed()
    night.command("replay", "-", "--state", "failed", *GO, code=2)
    assert night.states() == {"failed": 1}


def test_a_named_message_that_is_refused_fails_the_command_but_not_its_neighbours(night):
    [sent], [failed] = night.mail("sent"), night.failed()
    done = night.command("replay", sent, failed, "unheard-of", *GO, code=1)
    assert f"refused: it was sent ({sent})" in done.out
    assert "refused: there is no such message (unheard-of)" in done.out
    assert "outboxd cancel --run 1" in done.out
    night.command("replay", failed, *GO)


def test_pausing_stops_claims_and_every_action_is_audited(night):
    night.accept()
    night.command("pause", "Main", "--reason", "incident")
    assert night.claim() == []
    night.command("resume", "main")
    assert "was not paused" in night.command("resume", "main").out
    night.command("cancel", "--state", "queued", *GO)
    assert [(e["actor"], e["action"], e["reason"], e["detail"]) for e in night.json("audit")] == [
        ("ada", "cancel", "fixed", {"run": 1, "messages": 1, "selection": "--state queued"}),
        ("ada", "provider.resume", None, {"provider": "main"}),
        ("ada", "provider.pause", "incident", {"provider": "main"}),
    ]
    assert "1 of 1" in night.command("runs").out


def test_a_provider_that_only_the_settings_name_can_be_paused(night, monkeypatch):
    monkeypatch.setenv("OUTBOXD_PROVIDERS__NEW__HOST", "127.0.0.1")
    night.command("pause", "new", "--reason", "not yet")
    night.accept()
    assert night.claim(provider="new") == []


def test_no_ones_text_reaches_the_terminal_as_anything_but_text(night):
    [message_id] = night.failed(1, HOSTILE)
    night.command("pause", "main", "--reason", HOSTILE)
    for *arguments, code in (["status", 2], ["list", 0], ["explain", message_id, 0], ["audit", 0]):
        shown = night.command(*arguments, code=code).out
        assert r"550 \x1b[2J\x1b]0;owned\x07 [bold red]x[/] \u202egnp.exe" in shown
        assert shown.replace("\n", "").isprintable()
    assert night.command("pause", HOSTILE, "--reason", "x", code=1).err.isprintable()


def test_an_operators_name_is_free_again_once_revoked(night):
    night.json("operators", "create", "grace", "--role", "viewer")
    night.command("operators", "create", "grace", "--role", "operator", code=1)
    night.command("operators", "revoke", "grace")
    key = night.json("operators", "create", "grace", "--role", "operator")["key"]
    assert [(one["role"], bool(one["revoked_at"])) for one in night.json("operators", "list")] == [
        ("viewer", True),
        ("operator", False),
    ]
    assert key not in str(night.sql("SELECT * FROM operators, audit"))


@pytest.mark.needs("pgbouncer")
def test_the_commands_work_through_pgbouncer(night, monkeypatch):
    [message_id] = night.failed()
    with PgBouncer(night.database_url) as bouncer:
        monkeypatch.setenv("OUTBOXD_DATABASE_URL", bouncer.url)
        night.command("replay", "--state", "failed", *GO), night.command("doctor")
        assert night.json("explain", message_id)["state"] == "queued"
        assert night.json("status", code=2)["backlog"]["due"] == 1
