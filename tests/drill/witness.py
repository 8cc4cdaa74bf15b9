"""Reads what became of the messages: from the public API, and from a trigger that sees every change of state."""

import asyncio
import contextlib
import json
from collections import Counter, defaultdict
from datetime import datetime

import psycopg

from tests.drill.history import Change, Message, Sample

# Polling would miss a state that lasts a millisecond. The trigger commits or rolls back with the change it records.
# It leaves out only the usual case: a message that is sent before anything else has happened to it.
RECORD_CHANGES = """
    CREATE TABLE public.changes (at timestamptz, message_id uuid, address text, before text, after text);
    CREATE FUNCTION public.record_changes() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.changes SELECT clock_timestamp(), coalesce(OLD.message_id, NEW.message_id), * FROM (
            SELECT NULL, OLD.state, NEW.state
            UNION ALL
            SELECT address, was.state, now.state
            FROM jsonb_to_recordset(OLD.recipients) was(address text, state text)
            LEFT JOIN jsonb_to_recordset(NEW.recipients) now(address text, state text) USING (address)
        ) change(address, before, after) WHERE before IS DISTINCT FROM after;
        RETURN NULL;
    END $$;
    CREATE TRIGGER record_changes AFTER UPDATE OR DELETE ON outboxd.outcomes
    FOR EACH ROW EXECUTE FUNCTION public.record_changes();
    CREATE TRIGGER record_first_change AFTER INSERT ON outboxd.outcomes
    FOR EACH ROW WHEN (NEW.state <> 'sent') EXECUTE FUNCTION public.record_changes()
"""
CHANGES = """
    SELECT key, address, before, after, CAST(extract(epoch FROM at) AS float8)
    FROM public.changes JOIN outboxd.messages ON id = message_id
"""
UNKNOWNS = """
    SELECT CAST(message_id AS text), address
    FROM outboxd.attempts, jsonb_to_recordset(recipients) recipient(address text, result text)
    WHERE recipient.result = 'unknown'
"""
QUOTAS_USED = "SELECT split_part(name, ':', 3), sum(used) FROM outboxd.meters WHERE name LIKE 'stream:%' GROUP BY 1"
BACKLOG = "SELECT count(*) FROM outboxd.outbox"
WEBHOOK_BACKLOG = "SELECT count(*) FROM outboxd.webhook_events WHERE due_at IS NOT NULL"


class Witness:
    def __init__(self, stage):
        self._stage = stage
        self.backlog = 0  # How many messages were unsent when it last looked.
        with stage.database.connect() as connection:
            connection.execute(RECORD_CHANGES)

    async def watch_backlog(self, until):
        def watch():
            with contextlib.suppress(psycopg.OperationalError), self._stage.database.connect() as connection:
                while not until():
                    [self.backlog] = connection.execute(BACKLOG).fetchone()
                    connection.execute("SELECT pg_sleep(0.25)")

        while not until():
            await asyncio.to_thread(watch)
            await asyncio.sleep(0.25)

    def work_left(self):
        """Counts the table's rows, the unsent messages and the untold webhooks. One becomes the next, in that order."""
        with psycopg.connect(self._stage.table.url) as shop, self._stage.database.connect() as outboxd:
            counts = [(shop, "SELECT count(*) FROM outboxd_outbox"), (outboxd, BACKLOG), (outboxd, WEBHOOK_BACKLOG)]
            return sum(connection.execute(count).fetchone()[0] for connection, count in counts)

    def record_the_end(self):
        record, unknowns = self._stage.journal.record, defaultdict(Counter)
        with self._stage.database.connect() as connection:
            for change in connection.cursor().stream(CHANGES):
                record(Change(*change))
            for message_id, address in connection.execute(UNKNOWNS):
                unknowns[message_id][address] += 1
        for key in self._stage.keys.values():
            for shown in self._messages(key):
                names = shown["id"], shown["notification_id"], shown["idempotency_key"]
                recipients = {one["address"]: one["state"] for one in shown["recipients"]}
                record(Message(*names, shown["state"], recipients, unknowns.get(shown["id"], {})))

    def quotas_used(self):
        with self._stage.database.connect() as connection:
            return dict(connection.execute(QUOTAS_USED).fetchall())

    def samples(self):
        """What `status` said. An answer without a time is that the database is unreachable, which is critical."""
        with self._stage.status.process.log_path.open() as lines:
            answers = (json.loads(line) for line in lines if line.endswith("}\n"))
            return [
                Sample(datetime.fromisoformat(answer["at"]).timestamp(), [one["rule"] for one in answer["problems"]])
                for answer in answers
                if "at" in answer
            ]

    def _messages(self, key):
        url, query = self._stage.apis[1].process.url, {"limit": 500}
        while True:
            page = self._stage.site.get("/v1/messages", url=url, bearer=key, params=query).raise_for_status().json()
            yield from page["messages"]
            if not page["next_cursor"]:
                return
            query["cursor"] = page["next_cursor"]
