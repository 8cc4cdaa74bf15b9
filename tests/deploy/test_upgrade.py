"""A database that was filled at the first revision is upgraded to the newest, and carries on."""

from pathlib import Path

import psycopg

from outboxd.store.db import schema
from outboxd_migrations.migrate import migrate
from tests.support.site import Site
from tests.support.waiting import wait_until

KEY = "obx_first_revision"
STATES = ("sent", "failed", "held", "retrying", "sending", "queued")  # Each has a message, to STATE@example.org.


class FilledSite(Site):
    def add_account(self, name, **settings):
        return None, KEY


def test_old_rows_keep_their_states_and_receipts_and_unfinished_mail_goes_out(empty_database_url, relay, tmp_path):
    migrate(empty_database_url, "0001")
    with psycopg.connect(empty_database_url) as connection:
        connection.execute(Path(__file__).with_name("first_revision.sql").read_text())
        ids = dict(connection.execute("SELECT key, id::text FROM outboxd.messages"))

    migrate(empty_database_url)

    with FilledSite(empty_database_url, tmp_path, providers={"main": relay.settings()}, lease_seconds=3) as site:
        assert site.database.run(schema.current_revision) == schema.REVISION
        receipts = {}
        for state in STATES:
            body = {"to": f"{state}@example.org", "text": "Hello"} | ({"if_unsure": "hold"} if state == "held" else {})
            retry = site.post(body, key := f"first-revision-{state}")
            receipts[state] = retry.json()
            assert (retry.headers["Idempotency-Replayed"], receipts[state]["id"]) == ("true", ids[key])
            assert site.message(receipts[state])["state"] == state

        total = site.cli_json("stats", "--since", "2000-01-01")["total"]
        assert (total["accepted"], total["sent"], total["failed"]) == (6, 1, 1)

        site.start_worker(history_seconds=3600, content_seconds=3600)
        site.wait_until_drained()
        assert relay.copies_by_id() == {receipts[state]["notification_id"]: 1 for state in STATES[3:]}

        # Retention finds the two that finished long ago, and leaves the held one for a person.
        wait_until(lambda: site.count("messages") == 4)
        site.cli("replay", receipts["held"]["id"], "--allow-duplicates", "--reason", "Never arrived", "--yes")
        site.wait_for_state(receipts["held"], "sent")
