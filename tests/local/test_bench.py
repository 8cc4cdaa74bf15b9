"""The harness works and its checks can fail. No speed is judged here."""

import json
import smtplib
import subprocess
import sys

import pytest

from bench.lab import InvalidRun, Relay
from bench.report import Row, medians
from outboxd_cli.local.ports import HOST


def test_a_tiny_run_measures_both_sides_and_saves_its_figures(pytestconfig, tmp_path):
    saved = tmp_path / "figures.json"
    command = [sys.executable, "-m", "bench", "drain", "--scale", "0.005", "--json", saved]
    assert "Drain, loopback relay" in subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    [row] = json.loads(saved.read_text())["medians"]
    assert min(row["figure"], row["reference"]) > 0


@pytest.mark.parametrize("arrivals", ["a", "aa", "abb"])
def test_a_lost_or_repeated_mail_voids_the_figure(arrivals):
    with Relay() as relay, smtplib.SMTP(HOST, relay.port, "client.test") as smtp:
        for name in arrivals:
            smtp.sendmail("a@example.com", "b@example.com", f"Message-ID: <{name}@example.com>\r\n\r\nText")
        with pytest.raises(InvalidRun, match="Expected 2 mails"):
            relay.verified_tally(2)


def test_the_target_applies_to_the_ratio_of_the_medians():
    rounds = [[Row("Drain", "/s", ours, theirs, at_least=5)] for ours, theirs in [(900, 100), (400, 300), (100, 90)]]
    [row] = medians(rounds)
    assert (row.score, row.meets_target) == (4, False)
