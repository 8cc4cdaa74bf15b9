"""How long a post to the first release's API waits, while a million messages are migrated to today's schema."""

import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psycopg

from bench.lab import InvalidRun, Lab
from bench.report import Row
from outboxd_cli.local.deployment import Deployment
from outboxd_cli.local.ports import HOST
from outboxd_migrations.migrate import migrate
from tests.support import releases

SENDERS, PAUSE_SECONDS = 4, 0.05
MESSAGE = {"to": "ada@example.org", "text": "Hello"}
# This puts a fifth of the mail in the outbox, due for a retry.
BACKLOG = """
    INSERT INTO outbox (message_id, due_at, account_id, size, priority, recipient_count, status, deferrals)
    SELECT id, now(), account_id, size, 1, 1, 'ready', 1 FROM messages TABLESAMPLE BERNOULLI (20) ON CONFLICT DO NOTHING
"""


def upgrade(lab: Lab) -> Iterator[Row]:
    messages = max(2000, lab.mails(1_000_000))
    with tempfile.TemporaryDirectory() as name, lab.fresh_database() as url:
        folder = Path(name)
        environment = {
            "PYTHONPATH": releases.unpack(releases.FIRST_RELEASE, folder),
            "OUTBOXD_CONFIG": os.devnull,
            "OUTBOXD_DATABASE_URL": url,
        }
        key = _install(environment)
        _fill(url, folder / "bench/oncall.sql", messages)
        with Deployment(folder, environment) as deployment:
            api = f"http://{HOST}:{deployment.serve('api')}"
            _longest_post_ms(api, key, lambda: time.sleep(2))  # The first posts open connections.
            before, _ = _longest_post_ms(api, key, lambda: time.sleep(lab.seconds(10)))
            during, seconds = _longest_post_ms(api, key, lambda: migrate(url))
    yield Row(f"Migrating {messages:,} messages", " s", seconds)
    yield Row("Longest post before it", " ms", before)
    yield Row("Longest post during it", " ms", during, at_most=1000)


def _install(environment: Mapping[str, str]) -> str:
    """Set the first release up with its own commands, and return an API key."""
    for command in ("migrate", "accounts create acme --from desk@example.com", "keys create acme"):
        output = subprocess.check_output([sys.executable, "-m", "outboxd_cli", *command.split()], env=environment)
    return str(re.findall(r"obx_\S+", output.decode())[0])


def _fill(url: str, script: Path, messages: int) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SELECT set_config('bench.messages', %s, false)", [str(messages)])
        for statement in (script.read_text(), BACKLOG, "VACUUM ANALYZE", "CHECKPOINT"):
            connection.execute(statement)


def _longest_post_ms(api: str, key: str, work: Callable[[], None]) -> tuple[float, float]:
    """Post while `work` runs. Return the longest wait for a receipt, and the seconds that the work took."""

    def keep_posting() -> float:
        longest = 0.0
        with httpx.Client(headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False) as client:
            while not working.done():
                answer = client.post(f"{api}/v1/messages", json=MESSAGE, headers={"Idempotency-Key": uuid.uuid4().hex})
                if answer.status_code != 201:
                    raise InvalidRun(f"A post was answered {answer.status_code}.")
                longest = max(longest, answer.elapsed.total_seconds())
                time.sleep(PAUSE_SECONDS)
        return longest * 1000

    with ThreadPoolExecutor(SENDERS + 1) as threads:
        began, working = time.monotonic(), threads.submit(work)
        senders = [threads.submit(keep_posting) for _ in range(SENDERS)]
        working.result()
        seconds = time.monotonic() - began
        return max(sender.result() for sender in senders), seconds
