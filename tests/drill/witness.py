"""Reads what became of the messages: from the public API, and from a trigger that sees every change of state."""

from collections import Counter

import psycopg

from tests.drill.checker import UNFINISHED
from tests.drill.history import Change, Message

# Polling would miss a state that lasts a millisecond. The trigger commits or rolls back with the change it records.
RECORD_CHANGES = """
    CREATE TABLE public.changes (at timestamptz, message_id uuid, address text, before text, after text);
    CREATE FUNCTION public.record_changes() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.changes SELECT clock_timestamp(), OLD.message_id, * FROM (
            SELECT NULL, OLD.state, NEW.state
            UNION ALL
            SELECT address, was.state, now.state
            FROM jsonb_to_recordset(OLD.recipients) was(address text, state text)
            LEFT JOIN jsonb_to_recordset(NEW.recipients) now(address text, state text) USING (address)
        ) change(address, before, after) WHERE before IS DISTINCT FROM after;
        RETURN NULL;
    END $$;
    CREATE TRIGGER record_changes AFTER UPDATE OR DELETE ON outboxd.outcomes
    FOR EACH ROW EXECUTE FUNCTION public.record_changes()
"""


class Witness:
    def __init__(self, stage):
        self._stage = stage
        with psycopg.connect(stage.postgres.url) as connection:
            connection.execute(RECORD_CHANGES)

    def all_finished(self):
        return not self._get("/v1/messages", state=sorted(UNFINISHED), limit=1)["messages"]

    def messages(self, copies):
        counts = Counter(copy.address for copy in copies)
        cursor = {}
        while cursor is not None:
            page = self._get("/v1/messages", limit=500, **cursor)
            cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
            for shown in page["messages"]:
                recipients = {one["address"]: one["state"] for one in shown["recipients"]}
                in_question = shown["state"] == "expired" or any(counts[address] > 1 for address in recipients)
                unknowns = self._unknowns(shown["id"]) if in_question else {}
                names = shown["id"], shown["notification_id"], shown["idempotency_key"]
                yield Message(*names, shown["state"], recipients, unknowns)

    def changes(self):
        """Each with its time."""
        with psycopg.connect(self._stage.postgres.url) as connection:
            rows = connection.execute("SELECT at, message_id::text, address, before, after FROM changes").fetchall()
        return [(at.timestamp(), Change(*change)) for at, *change in rows]

    def _unknowns(self, message_id):
        attempts = self._get(f"/v1/messages/{message_id}")["attempts"]
        return Counter(one["address"] for each in attempts for one in each["recipients"] if one["result"] == "unknown")

    def _get(self, path, **query):
        return self._stage.site.get(path, url=self._stage.apis[1].process.url, params=query).raise_for_status().json()
